#include "bench/workload.hpp"

#include <algorithm>
#include <cmath>
#include <list>

#include "bench/random_input.hpp"
#include "support/elements.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

// Inputs repeat after this many elements. It is prime, so rows still differ from each other.
constexpr std::int64_t period = 100'003;

constexpr std::int64_t elements_to_verify = 1 << 18;

// An x of this size leaves next to nothing in L2, and keeps the GPU busy for longer than a launch.
constexpr std::int64_t large_bytes = 256 << 20;

// Enough that starting the graph is a small part of a round.
constexpr std::int64_t most_calls = 128;

// A launch needs a value for a number with no default, and its speed does not depend on which.
void complete_numbers(KernelChoice& choice, const std::vector<Operand>& operands) {
  for (const Operand& operand : operands) {
    if (operand.is_compiled) choice.scalars.emplace(operand.name, operand.default_value);
    if (!operand.is_number() || !std::isnan(operand.default_value)) continue;
    const bool is_count = detail::is_integer(operand.dtype.value());
    choice.scalars.emplace(operand.name, is_count ? Number(choice.request.cols) : Number(1.0));
  }
}

// The outputs whose rows can be checked one by one: none that a sum over rows goes into, as the
// row count and the weight of an average do, none that depends on the row's number, and no table
// that rows may overwrite for each other.
std::set<std::string> outputs_of_lone_rows(const Dimensions& dimensions) {
  const detail::Program& program = dimensions.program();
  std::vector<bool> needs_batch;
  for (const detail::Node& node : program.nodes) {
    needs_batch.push_back(
        node.is<detail::action::SumRows>() || node.is<detail::action::RowNumber>() ||
        std::ranges::any_of(node.arguments, [&](auto id) -> bool { return needs_batch[id]; }));
  }
  std::set<std::string> names;
  for (const detail::Output& output : program.outputs) {
    const Operand& operand = program.operands[output.operand];
    if (detail::is_summed(operand)) continue;
    if (output.index && !dimensions.has_distinct_indices(output)) continue;
    if (!needs_batch[output.value]) names.insert(operand.name);
  }
  return names;
}

bool has_rows(const Operand& operand) { return detail::varies_by_row(operand.extent); }

bool is_strided(const Request& request, const Operand& operand) {
  return std::ranges::count(request.strided, operand.name) != 0;
}

// A strided matrix lies with its last axis outermost.
Shape strides_across(const Shape& shape) {
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size() - 1; axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  strides.back() = stride;
  return strides;
}

// How many elements past a boundary a tensor starts, so that the tensors are of the wanted class.
std::size_t offset_for(const Request& request, const Operand& operand, bool is_first) {
  if (operand.extent != Extent::matrix) return 0;
  if (request.alignment == Alignment::unaligned) return is_first ? 1 : 0;
  return request.alignment == Alignment::shifted ? 1 : 0;
}

}  // namespace

Request Workload::request_of(const Gpu& gpu, const KernelChoice& choice) {
  Request request = choice.request;
  if (request.arch.empty()) request.arch = gpu.arch();
  request.rows = Dimensions(choice).rows();
  if (!request.strided.empty() && request.rows == 1)
    detail::reject("strided matrices are measured with their rows side by side, so give several");
  return request;
}

Workload::Workload(const Gpu& gpu, const KernelChoice& choice, Use use)
    : gpu_(gpu), choice_(choice), dimensions_(choice), variant_(choice.variant()) {
  for (const auto& [name, size] : dimensions_.named_sizes())
    add_to_variant(name, std::to_string(size));
  if (!choice.request.strided.empty())
    add_to_variant("strided", detail::join(choice.request.strided, "+"));
  if (choice.request.max_cols > choice.request.cols)
    add_to_variant("max_cols", std::to_string(choice.request.max_cols));
  Request& request = choice_.request = request_of(gpu, choice);
  const std::int64_t row_bytes = dimensions_.row_bytes();
  if (use == Use::timing && *request.rows < large_bytes / row_bytes) {
    const std::int64_t calls = large_bytes / (*request.rows * row_bytes);
    batches_ = 1 + static_cast<int>(std::clamp<std::int64_t>(calls, 4, most_calls));
  }
  const std::vector<Operand> operands = operands_of(request);
  if (const auto heads = dimensions_.packed_heads()) {
    choice_.scalars.emplace("q_heads", heads->queries);
    choice_.scalars.emplace("kv_heads", heads->keys);
  }
  complete_numbers(choice_, operands);
  for (const Operand& operand : operands) {
    if (!operand.is_number()) add_tensor(operand);
  }
  for (int batch = 0; batch < batches_; ++batch) {
    std::vector<Argument>& arguments = arguments_.emplace_back();
    for (const Tensor& tensor : tensors_) {
      arguments.push_back({tensor.operand.name, tensor.view_at(part_of(tensor, batch).data())});
    }
    choice_.append_scalars(arguments);
    if (batch == 0) {
      scratch_ = add_scratch(gpu, request.op, arguments);
    } else {
      arguments.push_back(arguments_.front().back());
    }
  }
}

void Workload::add_to_variant(const std::string& name, const std::string& value) {
  variant_ += formatted("{}{}={}", variant_.empty() ? "" : ",", name, value);
}

void Workload::add_tensor(const Operand& operand) {
  const Shape shape = dimensions_.shape_of(operand);
  const DType dtype = operand.dtype.value();
  const std::int64_t count = element_count(shape) * (has_rows(operand) ? batches_ : 1);
  const std::size_t offset = offset_for(request(), operand, tensors_.empty()) * size_of(dtype);
  const DeviceMemory memory = gpu_.allocate(count * size_of(dtype) + offset);
  const Shape strides = is_strided(request(), operand) ? strides_across(shape) : Shape{};
  const Tensor& tensor =
      tensors_.emplace_back(Tensor{operand, shape, strides, element_count(shape) * size_of(dtype),
                                   memory, memory.get() + offset});
  if (operand.role == Role::output) return;
  gpu_.upload_repeated({tensor.data, count * size_of(dtype)}, pattern_for(tensor, count).bytes);
}

HostTensor Workload::pattern_for(const Tensor& input, std::int64_t count) const {
  const Operand& operand = input.operand;
  RandomInput random(operand, request().cols, tensors_.size());
  if (const std::int64_t range = dimensions_.index_range(operand); range > 0)
    return random.indices(element_count(input.shape), range);
  const std::int64_t fresh = std::min(period, count);
  if (!detail::is_integer(*operand.dtype) || !detail::varies_by_column(operand.extent) ||
      operand.name == "counts")
    return random.values(fresh);
  if (operand.extent == Extent::per_winner)
    return random.winners(fresh / dimensions_.winners(), dimensions_.winners());
  return dimensions_.chooses_columns(operand) ? random.values(fresh) : random.bits(fresh);
}

std::span<std::byte> Workload::x(int call) const {
  const Operand& first = tensors_.front().operand;
  if (has_rows(first) && !detail::is_table(first)) return part_of(tensors_.front(), call);
  return part_of(*std::ranges::max_element(tensors_, {}, &Tensor::bytes), call);
}

std::span<std::byte> Workload::part_of(const Tensor& tensor, int call) const {
  const int batch = has_rows(tensor.operand) ? call % batches_ : 0;
  return {tensor.data + batch * tensor.bytes, tensor.bytes};
}

KernelChoice Workload::sample_of(KernelChoice choice) {
  Request& request = choice.request;
  const auto fair = std::clamp<std::int64_t>(elements_to_verify / request.cols, 3, 256);
  choice.axes = Dimensions(choice).shrunk_to(fair);
  request.rows = 1;
  for (const auto& [name, size] : choice.axes) *request.rows *= size;
  return choice;
}

Stopwatch::Method Workload::method(int length) const {
  if (batches_ > 1) return {.calls = batches_ - 1, .rounds = 1 + 2 * length, .in_graph = true};
  return {.calls = 1 + 3 * length, .rounds = 1 + 2 * length, .in_graph = false};
}

Stopwatch::Call Workload::call_of(const Kernel& kernel) const {
  return [this, kernel](int call) { kernel.launch(arguments_[call % batches_], gpu_.stream()); };
}

std::int64_t Workload::bytes_moved() const {
  std::int64_t total = 0;
  for (const Tensor& tensor : tensors_) total += dimensions_.bytes_touched(tensor.operand);
  return total;
}

// A few winners or a scale for each group leave a kernel one that reads.
bool Workload::writes_matrix() const {
  return std::ranges::any_of(tensors_, [](const Tensor& tensor) {
    const Operand& operand = tensor.operand;
    return operand.role == Role::output && operand.extent == Extent::matrix &&
           detail::width_of(operand, 0).share() >= 0.125;
  });
}

void Workload::verify(const Kernel& kernel) const {
  for (const Tensor& tensor : tensors_) {
    if (tensor.operand.role == Role::output) gpu_.fill(tensor.data, poison, tensor.bytes);
  }
  call_of(kernel)(0);
  const KernelChoice sample = sample_of(choice_);
  const std::int64_t rows = *request().rows;
  const std::int64_t samples = *sample.request.rows;
  if (samples == rows) return verify_batch();
  const std::set<std::string> outputs = outputs_of_lone_rows(dimensions_);
  HostCopies wholes;
  for (const Tensor& tensor : tensors_) {
    if (detail::is_table(tensor.operand) || !tensor.strides.empty())
      wholes.emplace(tensor.operand.name, download(tensor, tensor.shape, 0));
  }
  if (!wholes.empty() || scratch_bytes(request().op, arguments_.front()) > 0) {
    Workload(gpu_, sample, Use::checking).verify(kernel);
  }
  for (std::int64_t i = 0; i < samples && !outputs.empty(); ++i) {
    verify_row((rows - 1) * i / (samples - 1), wholes, outputs);
  }
}

HostTensor Workload::download(const Tensor& tensor, const Shape& shape, std::int64_t offset) const {
  HostTensor copy(*tensor.operand.dtype, shape);
  gpu_.download(copy.bytes, tensor.data + offset * size_of(copy.dtype));
  return copy;
}

void Workload::verify_batch() const {
  std::list<HostTensor> copies;
  std::vector<Argument> arguments;
  for (const Tensor& tensor : tensors_) {
    HostTensor& copy = copies.emplace_back(download(tensor, tensor.shape, 0));
    arguments.push_back({tensor.operand.name, tensor.view_at(copy.bytes.data())});
  }
  choice_.append_scalars(arguments);
  for (const OutputCheck& result : check(request().op, arguments)) require_match(result);
}

void Workload::verify_row(std::int64_t row, HostCopies& wholes,
                          const std::set<std::string>& outputs) const {
  std::list<HostTensor> copies;
  std::vector<Argument> arguments;
  for (const Tensor& tensor : tensors_) {
    const std::string& name = tensor.operand.name;
    const auto [shape, strides, offset] = dimensions_.window_of(tensor.operand, row);
    const DType dtype = *tensor.operand.dtype;
    if (!tensor.strides.empty()) {
      std::byte* data = wholes.at(name).bytes.data() + offset / shape.back() * size_of(dtype);
      arguments.push_back({name, View{data, dtype, shape, tensor.strides}});
    } else if (wholes.contains(name)) {
      std::byte* data = wholes.at(name).bytes.data() + offset * size_of(dtype);
      arguments.push_back({name, View{data, dtype, shape, strides}});
    } else {
      HostTensor& copy = copies.emplace_back(download(tensor, shape, offset));
      arguments.push_back({name, View{copy.bytes.data(), dtype, shape}});
    }
  }
  choice_.append_scalars(arguments);
  for (OutputCheck& result : check(request().op, arguments)) {
    if (result.first_mismatch) result.first_mismatch->row = row;
    if (outputs.contains(result.name)) require_match(result);
  }
}

void Workload::require_match(const OutputCheck& result) const {
  // Inputs of 16 bits often tie, and what follows from a tie has no bound.
  const bool selects =
      std::ranges::any_of(dimensions_.program().nodes, [](const detail::Node& node) {
        return node.is<detail::action::Top>() || node.is<detail::action::Draw>();
      });
  if (2 * result.unjudged > result.elements && !selects) {
    detail::reject("{} cannot be checked: on random inputs, fp32 may make anything of most of {}",
                   op_name(request()), result.name);
  }
  if (result.mismatches == 0) return;
  detail::fail(ErrorKind::driver, "{} {} {} failed its check: {}", op_name(request()),
               name_of(request().dtype), request().cols, describe_failure(result));
}

}  // namespace rowjit::tools
