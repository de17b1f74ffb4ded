// The runtime that the package launches with, and its settings, which hold for the whole process.
#pragma once

#include "call/operation.hpp"
#include "pytorch.hpp"
#include "rowjit/runtime.hpp"

namespace rowjit::python {

const Runtime& current_runtime();
bool is_batch_invariant();

bool can_run_on(DLDevice device);
bool lacks_kernel(const detail::Operation& operation, const detail::Given& given, DLDevice device);

// Queues the call on PyTorch's current stream, or interprets it if it is on the CPU.
void launch(const detail::Operation& operation, const detail::Given& given, DLDevice device);

void use_reference(bool enabled);
void use_dependent_launch(bool enabled);
void use_batch_invariant(bool enabled);
void use_width_ranges(std::optional<bool> enabled);

// The members of Counters, over all launches so far.
nb::tuple counters();

}  // namespace rowjit::python
