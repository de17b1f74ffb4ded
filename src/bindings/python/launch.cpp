#include "launch.hpp"

#include <array>

#include "reference/interpreter.hpp"
#include "runtime/kernel_store.hpp"

namespace rowjit::python {
namespace {

// The index of a Runtime in the table below. The GIL guards all of these.
constexpr unsigned dependent_bit = 1;
constexpr unsigned invariant_bit = 2;
constexpr unsigned invariance_is_chosen_bit = 4;  // and not left to the environment
constexpr unsigned ranges_bit = 8;
constexpr unsigned ranges_are_chosen_bit = 16;
unsigned mode = 0;
bool uses_reference = false;

// Never destroyed: other threads may still launch while the process exits.
std::array<const Runtime*, 32> runtimes{};

void set_mode(unsigned bit, bool is_set) { mode = is_set ? mode | bit : mode & ~bit; }

}  // namespace

const Runtime& current_runtime() {
  const Runtime*& runtime = runtimes[mode];
  if (runtime != nullptr) return *runtime;
  RuntimeOptions options{.dependent_launch = (mode & dependent_bit) != 0};
  if ((mode & invariance_is_chosen_bit) != 0) options.batch_invariant = (mode & invariant_bit) != 0;
  if ((mode & ranges_are_chosen_bit) != 0) options.width_ranges = (mode & ranges_bit) != 0;
  return *(runtime = new Runtime(options));
}

bool is_batch_invariant() {
  return detail::KernelStore::of(current_runtime()).services().settings.batch_invariant;
}

bool can_run_on(DLDevice device) {
  return device.device_type == kDLCUDA || (device.device_type == kDLCPU && uses_reference);
}

bool lacks_kernel(const detail::Operation& operation, const detail::Given& given, DLDevice device) {
  return device.device_type == kDLCUDA &&
         detail::KernelStore::of(current_runtime()).lacks(operation, given);
}

void launch(const detail::Operation& operation, const detail::Given& given, DLDevice device) {
  if (device.device_type == kDLCPU) {
    const nb::gil_scoped_release released;
    const detail::Binding binding = operation.bind(given);
    return detail::interpret(operation.program(binding.signature()), binding);
  }
  void* stream = nullptr;
  if (Torch::instance().exchange->current_work_stream(kDLCUDA, device.device_id, &stream) != 0) {
    throw nb::python_error();
  }
  detail::KernelStore& kernels = detail::KernelStore::of(current_runtime());
  // The call may compile, or wait for room in the stream's queue.
  const nb::gil_scoped_release released;
  kernels.run(operation, given, static_cast<Stream>(stream));
}

void use_reference(bool enabled) { uses_reference = enabled; }

void use_dependent_launch(bool enabled) { set_mode(dependent_bit, enabled); }

void use_batch_invariant(bool enabled) {
  set_mode(invariance_is_chosen_bit, true);
  set_mode(invariant_bit, enabled);
}

void use_width_ranges(std::optional<bool> enabled) {
  set_mode(ranges_are_chosen_bit, enabled.has_value());
  set_mode(ranges_bit, enabled.value_or(false));
}

nb::tuple counters() {
  Counters total;
  for (const Runtime* runtime : runtimes) {
    const Counters part = runtime != nullptr ? runtime->counters() : Counters{};
    total.hits += part.hits;
    total.misses += part.misses;
    total.compiles += part.compiles;
    total.compile_seconds += part.compile_seconds;
  }
  return nb::make_tuple(total.hits, total.misses, total.compiles, total.compile_seconds);
}

}  // namespace rowjit::python
