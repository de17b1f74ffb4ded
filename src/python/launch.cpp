#include "launch.hpp"

#include <atomic>

namespace rowjit::python {
namespace {

std::atomic<bool> is_dependent = false;

const Runtime& dependent_runtime() {
  // Never destroyed: other threads may still launch while the process exits.
  static const auto* const runtime = new Runtime({.dependent_launch = true});
  return *runtime;
}

}  // namespace

void launch(const Operands& operands) {
  operands.require_device(kDLCUDA);
  Stream stream = operands.current_stream();
  // The call may compile, or wait for room in the stream's queue.
  const nanobind::gil_scoped_release released;
  const Runtime& runtime = is_dependent ? dependent_runtime() : default_runtime();
  runtime.run(operands.op(), operands.arguments(), stream);
}

void use_dependent_launch(bool enabled) { is_dependent = enabled; }

}  // namespace rowjit::python
