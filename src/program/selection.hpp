// Top-k and its gradient on host memory.
#pragma once

#include "program/binding.hpp"
#include "program/output_element.hpp"
#include "program/program.hpp"

namespace rowjit::detail {

void interpret_selection(const Program& program, const Binding& binding, const VisitOutput& visit);

}  // namespace rowjit::detail
