// How a thread's registers are shared between its part of the row and the work on it.
#pragma once

#include <algorithm>

#include "plan/planner.hpp"
#include "plan/vector_cost.hpp"

namespace rowjit::detail {

// No kernel gets by with fewer, besides those for the row.
constexpr int least_working_registers = 24;

// The spills that shorter stretches between fences did not cure.
inline int shortfalls_of(const Problem& problem) {
  return std::max(0, problem.spills - fencing_replans);
}

// After so many of those, this many registers go from the row to the work on it. Most spills are of
// a register or two, and a larger step would cost the SM another block.
constexpr int registers_for(int shortfalls) { return shortfalls == 0 ? 0 : 8 << (shortfalls - 1); }

// A realigned tile's results all wait for their store, and may be wider than its inputs.
inline bool widens(const KernelPlan& plan, const VectorCost& cost) {
  return plan.is_realigned && cost.bytes < vector_bytes;
}

// For a block whose shape is settled: whether it holds its per-column inputs, and how many such
// blocks share an SM. Throws if the pins leave a thread no room for its part of the row.
void choose_registers(const Schedule& schedule, const Problem& problem, const Tuning& tuning,
                      KernelPlan& plan);

}  // namespace rowjit::detail
