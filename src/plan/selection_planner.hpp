// Plans for programs whose main work is a top-k.
#pragma once

#include "plan/planner.hpp"

namespace rowjit::detail {

// False if there is none of a whole row, or if those are small beside a much longer row.
bool is_led_by_selection(const Schedule& schedule);

// That a block needs to sieve for the program's selections of whole rows; 0 if it has none.
int least_sieving_threads(const Schedule& schedule);

// Has those go through a sieve, with the shared memory that the plan leaves.
void open_sieve(const Schedule& schedule, const Problem& problem, KernelPlan& plan);

// Throws if the choices cannot work.
KernelPlan plan_selection(const Schedule& schedule, const Problem& problem);

}  // namespace rowjit::detail
