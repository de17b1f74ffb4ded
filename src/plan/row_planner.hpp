// Plans for all programs but those that a selection leads.
#pragma once

#include "plan/planner.hpp"

namespace rowjit::detail {

KernelPlan plan_rows(const Schedule& schedule, const Problem& problem);

}  // namespace rowjit::detail
