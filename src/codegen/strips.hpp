#pragma once

#include "codegen/lines.hpp"
#include "plan/planner.hpp"

namespace rowjit::detail {

// How many neighbouring columns a thread of a strip has.
inline int strip_width(const Plan& plan) {
  return plan.alignment == Alignment::aligned ? plan.vector_width : 1;
}

// What the blocks of a companion do that sum columns, if it has any. The schedule has those sums.
void write_strips(const Schedule& schedule, const KernelPlan& plan, Lines& out);

}  // namespace rowjit::detail
