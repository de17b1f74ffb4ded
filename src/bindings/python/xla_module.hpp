// What rowjit.jax needs of the native module: the handlers, and contracts in terms of plain shapes
// and dtypes. None of it touches PyTorch.
#pragma once

#include <nanobind/nanobind.h>

namespace rowjit::python::xla {

void define(nanobind::module_& module);

}  // namespace rowjit::python::xla
