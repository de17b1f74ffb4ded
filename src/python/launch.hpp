#pragma once

#include "operands.hpp"

namespace rowjit::python {

// Queues the call on its framework's current stream. Throws unless the tensors are on a GPU.
void launch(const Operands& operands);

// Holds for every later launch in the process.
void use_dependent_launch(bool enabled);

}  // namespace rowjit::python
