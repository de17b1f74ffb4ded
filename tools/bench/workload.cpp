#include "bench/workload.hpp"

#include <algorithm>
#include <cmath>

#include "bench/random_input.hpp"
#include "ops/catalog/catalog.hpp"
#include "support/arithmetic.hpp"
#include "support/elements.hpp"

namespace rowjit::tools {
namespace {

// Inputs repeat after this many elements. It is prime, so rows still differ from each other.
constexpr std::int64_t period = 100'003;

constexpr std::int64_t elements_to_verify = 1 << 18;

constexpr std::int64_t gibibyte = 1 << 30;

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

detail::Program program_of(const Request& request) {
  const detail::Operation& operation = detail::find_operation(request.op);
  return operation.program(operation.signature(request.dtype, request.options));
}

// A formula's backward takes all of the formula's inputs, but may not need them all.
bool is_touched(const detail::Program& program, const Operand& operand) {
  if (operand.role == Role::output) return true;
  return std::ranges::any_of(program.nodes, [&](const detail::Node& node) {
    const auto* input = std::get_if<detail::action::Input>(&node.action);
    return input != nullptr && program.operands[input->operand].name == operand.name;
  });
}

// The outputs whose rows can be checked one by one: none that a sum over rows goes into, as the
// row count and the weight of an average do.
std::set<std::string> outputs_of_lone_rows(const detail::Program& program) {
  std::vector<bool> has_sum;
  for (const detail::Node& node : program.nodes) {
    has_sum.push_back(
        node.is<detail::action::SumRows>() ||
        std::ranges::any_of(node.arguments, [&](auto id) -> bool { return has_sum[id]; }));
  }
  std::set<std::string> names;
  for (const detail::Output& output : program.outputs) {
    const Operand& operand = program.operands[output.operand];
    if (!detail::varies_by_row(operand.extent)) continue;
    if (!has_sum[output.value]) names.insert(operand.name);
  }
  return names;
}

bool has_rows(const Operand& operand) { return detail::varies_by_row(operand.extent); }

// How many elements past a boundary a tensor starts, so that the tensors are of the wanted class.
std::size_t offset_for(const Request& request, const Operand& operand, bool is_first) {
  if (operand.extent != Extent::matrix) return 0;
  if (request.alignment == Alignment::unaligned) return is_first ? 1 : 0;
  return request.alignment == Alignment::shifted ? 1 : 0;
}

std::int64_t bytes_of_row(const Request& request) {
  return request.cols * static_cast<std::int64_t>(size_of(request.dtype));
}

}  // namespace

Request Workload::request_of(const Gpu& gpu, const KernelChoice& choice) {
  Request request = choice.request;
  if (request.arch.empty()) request.arch = gpu.arch();
  request.rows = request.rows.value_or(detail::divide_up(gibibyte, bytes_of_row(request)));
  return request;
}

Workload::Workload(const Gpu& gpu, const KernelChoice& choice, Use use)
    : gpu_(gpu), choice_(choice) {
  Request& request = choice_.request = request_of(gpu, choice);
  const std::int64_t row_bytes = bytes_of_row(request);
  if (use == Use::timing && *request.rows < large_bytes / row_bytes) {
    const std::int64_t calls = large_bytes / (*request.rows * row_bytes);
    batches_ = 1 + static_cast<int>(std::clamp<std::int64_t>(calls, 4, most_calls));
  }
  const std::vector<Operand> operands = operands_of(request);
  winners_ = winners_of(operands);
  complete_numbers(choice_, operands);
  for (const Operand& operand : operands) {
    if (!operand.is_number()) add_tensor(operand);
  }
  for (int batch = 0; batch < batches_; ++batch) {
    std::vector<Argument>& arguments = arguments_.emplace_back();
    for (const Tensor& tensor : tensors_) {
      arguments.push_back({tensor.operand.name, View{part_of(tensor, batch).data(),
                                                     *tensor.operand.dtype, tensor.shape}});
    }
    choice_.append_scalars(arguments);
    if (batch == 0) {
      scratch_ = add_scratch(gpu, request.op, arguments);
    } else {
      arguments.push_back(arguments_.front().back());
    }
  }
}

void Workload::add_tensor(const Operand& operand) {
  const Shape shape = shape_for(operand.extent, {*request().rows, request().cols}, winners_);
  const DType dtype = operand.dtype.value();
  const std::int64_t count = element_count(shape) * (has_rows(operand) ? batches_ : 1);
  const std::size_t offset = offset_for(request(), operand, tensors_.empty()) * size_of(dtype);
  const DeviceMemory memory = gpu_.allocate(count * size_of(dtype) + offset);
  const Tensor& tensor = tensors_.emplace_back(
      Tensor{operand, shape, element_count(shape) * size_of(dtype), memory, memory.get() + offset});
  if (operand.role == Role::output) return;
  RandomInput random(operand, request().cols, tensors_.size());
  const std::int64_t fresh = std::min(period, count);
  const bool is_indices = operand.extent == Extent::per_winner && detail::is_integer(dtype);
  const HostTensor values =
      is_indices ? random.winners(fresh / winners_, winners_) : random.values(fresh);
  gpu_.upload_repeated({tensor.data, count * size_of(dtype)}, values.bytes);
}

std::span<std::byte> Workload::part_of(const Tensor& tensor, int call) const {
  const int batch = has_rows(tensor.operand) ? call % batches_ : 0;
  return {tensor.data + batch * tensor.bytes, tensor.bytes};
}

KernelChoice Workload::sample_of(KernelChoice choice) {
  Request& request = choice.request;
  const auto fair = std::clamp<std::int64_t>(elements_to_verify / request.cols, 3, 256);
  request.rows = std::min(request.rows.value_or(fair), fair);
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
  const detail::Program program = program_of(request());
  std::size_t total = 0;
  for (const Tensor& tensor : tensors_) {
    if (is_touched(program, tensor.operand)) total += tensor.bytes;
  }
  return static_cast<std::int64_t>(total);
}

bool Workload::writes_matrix() const {
  return std::ranges::any_of(tensors_, [](const Tensor& tensor) {
    return tensor.operand.role == Role::output && tensor.operand.extent == Extent::matrix;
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
  if (samples == rows) return verify_rows(0, rows, std::nullopt);
  if (scratch_bytes(request().op, arguments_.front()) > 0) {
    Workload(gpu_, sample, Use::checking).verify(kernel);
  }
  const std::set<std::string> outputs = outputs_of_lone_rows(program_of(request()));
  for (std::int64_t i = 0; i < samples && !outputs.empty(); ++i) {
    verify_rows((rows - 1) * i / (samples - 1), 1, outputs);
  }
}

void Workload::verify_rows(std::int64_t first, std::int64_t count,
                           const std::optional<std::set<std::string>>& only) const {
  const Request& request = choice_.request;
  std::vector<HostTensor> copies;
  copies.reserve(tensors_.size());
  std::vector<Argument> arguments;
  for (const Tensor& tensor : tensors_) {
    const Operand& operand = tensor.operand;
    HostTensor& copy = copies.emplace_back(
        *operand.dtype, shape_for(operand.extent, {count, request.cols}, winners_));
    gpu_.download(copy.bytes,
                  tensor.data + (has_rows(operand) ? first * copy.bytes.size() / count : 0));
    arguments.push_back({operand.name, View{copy.bytes.data(), copy.dtype, copy.shape}});
  }
  choice_.append_scalars(arguments);
  for (OutputCheck& result : check(request.op, arguments)) {
    if (only && !only->contains(result.name)) continue;
    if (2 * result.unjudged > result.elements) {
      detail::reject("{} cannot be checked: on random inputs, fp32 may make anything of most of {}",
                     op_name(request), result.name);
    }
    if (result.mismatches == 0) continue;
    result.first_mismatch->row += first;
    detail::fail(ErrorKind::driver, "{} {} {} failed its check: {}", op_name(request),
                 name_of(request.dtype), request.cols, describe_failure(result));
  }
}

}  // namespace rowjit::tools
