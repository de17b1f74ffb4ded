// Plans for programs that draw from a row, or filter it as a draw would.
#pragma once

#include "plan/planner.hpp"

namespace rowjit::detail {

// Throws if the choices cannot work.
KernelPlan plan_draw(const Schedule& schedule, const Problem& problem);

}  // namespace rowjit::detail
