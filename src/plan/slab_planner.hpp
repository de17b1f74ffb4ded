// Plans whose rows pass through shared memory in slabs, as templates/rowjit/slab.cuh tells.
#pragma once

#include <cstdint>
#include <optional>

#include "plan/planner.hpp"

namespace rowjit::detail {

constexpr std::size_t max_panels = 16;

// The longest rows of a program that such a plan takes, or 0 if it takes none.
std::int64_t most_cols_in_slabs(const Program& program);

// None if another kind of plan is better, or is the only one that works.
std::optional<KernelPlan> plan_slabs(const Schedule& schedule, const Problem& problem);

}  // namespace rowjit::detail
