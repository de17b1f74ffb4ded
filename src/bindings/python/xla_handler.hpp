// The FFI handler through which XLA runs any operation.
//
// A custom call names the operation in the attribute `op`, and its buffers in `inputs` and
// `outputs`, with spaces between the names. Scratch is the output called "scratch". Each number is
// an attribute, with "number." before its name. Inputs after the named ones are the tables that the
// call writes, which XLA aliases to its outputs.
#pragma once

#include "rowjit/runtime.hpp"

namespace rowjit::python::xla {

// Each gives the address of an XLA_FFI_Handler. The runtime must last until the process ends.
void* cuda_handler(const Runtime& runtime);
void* cpu_handler();

// Without this, the handler for the CPU refuses every call.
void allow_interpreter(bool enabled);

}  // namespace rowjit::python::xla
