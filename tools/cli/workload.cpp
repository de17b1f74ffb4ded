#include "cli/workload.hpp"

#include <algorithm>
#include <random>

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

HostTensor random_values(DType dtype, std::int64_t count, std::int64_t cols, unsigned seed) {
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  std::uniform_int_distribution<std::int64_t> column(0, cols - 1);
  HostTensor values(dtype, {count});
  for (std::int64_t i = 0; i < count; ++i) {
    values.set(i, detail::is_integer(dtype) ? static_cast<double>(column(random)) : normal(random));
  }
  return values;
}

bool has_rows(const Operand& operand) {
  return operand.extent == Extent::matrix || operand.extent == Extent::per_row;
}

// How many elements past a boundary a tensor starts, so that the tensors are of the wanted class.
std::size_t offset_for(const Request& request, const Operand& operand, bool is_first) {
  if (operand.extent != Extent::matrix) return 0;
  if (request.alignment == Alignment::unaligned) return is_first ? 1 : 0;
  return request.alignment == Alignment::shifted ? 1 : 0;
}

}  // namespace

Workload::Workload(const Gpu& gpu, const KernelChoice& choice, Use use)
    : gpu_(gpu), choice_(choice) {
  Request& request = choice_.request;
  const auto row_bytes = request.cols * static_cast<std::int64_t>(size_of(request.dtype));
  request.rows = request.rows.value_or(detail::divide_up(gibibyte, row_bytes));
  if (use == Use::timing && *request.rows < large_bytes / row_bytes) {
    const std::int64_t calls = large_bytes / (*request.rows * row_bytes);
    batches_ = 1 + static_cast<int>(std::clamp<std::int64_t>(calls, 4, most_calls));
  }
  for (const Operand& operand : operands_of(request)) {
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
  const Shape shape = shape_for(operand.extent, {*request().rows, request().cols});
  const DType dtype = operand.dtype.value();
  const std::int64_t count = element_count(shape) * (has_rows(operand) ? batches_ : 1);
  const std::size_t offset = offset_for(request(), operand, tensors_.empty()) * size_of(dtype);
  const DeviceMemory memory = gpu_.allocate(count * size_of(dtype) + offset);
  const Tensor& tensor = tensors_.emplace_back(
      Tensor{operand, shape, element_count(shape) * size_of(dtype), memory, memory.get() + offset});
  if (operand.role == Role::output) return;
  const HostTensor values =
      random_values(dtype, std::min(period, count), request().cols, tensors_.size());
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
  std::size_t total = 0;
  for (const Tensor& tensor : tensors_) total += tensor.bytes;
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
  if (samples == rows) return verify_rows(0, rows, true);
  if (scratch_bytes(request().op, arguments_.front()) > 0) {
    Workload(gpu_, sample, Use::checking).verify(kernel);
  }
  // In an average, no row stands alone.
  const auto average = request().options.find("average");
  if (average != request().options.end() && average->second == "true") return;
  for (std::int64_t i = 0; i < samples; ++i) verify_rows((rows - 1) * i / (samples - 1), 1, false);
}

void Workload::verify_rows(std::int64_t first, std::int64_t count, bool with_sums) const {
  const Request& request = choice_.request;
  std::vector<HostTensor> copies;
  copies.reserve(tensors_.size());
  std::vector<Argument> arguments;
  for (const Tensor& tensor : tensors_) {
    const Operand& operand = tensor.operand;
    if (!with_sums && operand.role == Role::output && !has_rows(operand)) continue;
    HostTensor& copy =
        copies.emplace_back(*operand.dtype, shape_for(operand.extent, {count, request.cols}));
    gpu_.download(copy.bytes,
                  tensor.data + (has_rows(operand) ? first * copy.bytes.size() / count : 0));
    arguments.push_back({operand.name, View{copy.bytes.data(), copy.dtype, copy.shape}});
  }
  choice_.append_scalars(arguments);
  for (OutputCheck& result : check(request.op, arguments)) {
    if (result.mismatches == 0) continue;
    result.first_mismatch->row += first;
    detail::fail(ErrorKind::driver, "{} {} {} failed its check: {}", request.op,
                 name_of(request.dtype), request.cols, describe_failure(result));
  }
}

}  // namespace rowjit::tools
