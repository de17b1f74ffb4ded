// A block's dynamic shared memory: its sums of columns, what its rows keep, a sieve's maxima, and
// what its draws need. Only a plan with none of those has stashed tiles. One with slabs
// has only their panels.
#pragma once

#include <cstdint>

#include "plan/planner.hpp"

namespace rowjit::detail {

// Each of these gives where that thing starts, or without one how many bytes all of its kind take.
// A streamed plan keeps its sums in scratch.
std::int64_t column_sum_bytes(const Schedule& schedule, const Plan& plan,
                              std::optional<NodeId> before = {});
std::int64_t kept_bytes(const Schedule& schedule, const KernelPlan& plan,
                        std::optional<NodeId> before = {});

// A kernel's draws share one place.
std::int64_t bytes_before_draws(const Schedule& schedule, const KernelPlan& plan);
std::int64_t draw_bytes(const Schedule& schedule, const Plan& plan);

// For each row. Where a group takes several warps, each has one at first.
std::int64_t kept_states(const Schedule& schedule, const Plan& plan, NodeId reduction);

// For each tile that it stashes.
int stash_bytes_per_tile(const Schedule& schedule, const Plan& plan);

std::int64_t dynamic_shared_bytes(const Schedule& schedule, const KernelPlan& plan);

// How many blocks an SM has room for.
int blocks_with_room(const Schedule& schedule, const KernelPlan& plan, const Target& target);

// Throws if that is fewer than the plan has.
void require_room(const Schedule& schedule, const KernelPlan& plan, const Target& target);

// Whether each winner of a Top is wanted only by the thread that ends up with it.
bool stays_in_registers(const Schedule& schedule, const KernelPlan& plan, NodeId kept);

}  // namespace rowjit::detail
