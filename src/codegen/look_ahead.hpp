#pragma once

#include "codegen/lines.hpp"
#include "plan/planner.hpp"

namespace rowjit::detail {

// Has L2 fetch the inputs of a later row, if the plan asks for that.
void write_look_ahead(const Schedule& schedule, const KernelPlan& plan, Lines& out);

}  // namespace rowjit::detail
