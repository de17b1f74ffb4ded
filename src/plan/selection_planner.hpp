// Plans for programs whose main work is a top-k.
#pragma once

#include "plan/planner.hpp"

namespace rowjit::detail {

// False if there is none of a whole row, or if those are small beside a much longer row.
bool is_led_by_selection(const Schedule& schedule);

// Throws if the choices cannot work.
KernelPlan plan_selection(const Schedule& schedule, const Problem& problem);

}  // namespace rowjit::detail
