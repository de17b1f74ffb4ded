// The last step of planning: what a block keeps or fetches ahead, once its shape is settled.
#pragma once

#include "plan/planner.hpp"

namespace rowjit::detail {

void choose_pacing(const Schedule& schedule, const Problem& problem, const Tuning& tuning,
                   KernelPlan& plan);

}  // namespace rowjit::detail
