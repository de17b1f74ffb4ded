#pragma once

#include "plan/planner.hpp"

namespace rowjit::detail {

// For a top-k or its gradient. Throws if the choices cannot work.
KernelPlan plan_selection(const Program& program, const Problem& problem);

int shortlist_bytes(const Program& program, const KernelPlan& plan);

}  // namespace rowjit::detail
