// The sizes of the groups by which templates/rowjit/sieve.cuh narrows a row down to its winners.
#pragma once

#include <cstdint>

#include "plan/planner.hpp"

namespace rowjit::detail {

struct Meshes {
  std::int64_t first_group;
  int fan_out;
  std::int64_t first_count;  // of the first groups
  std::int64_t most_maxima;  // that shared memory has to hold at one time
};

// For a Top of a whole row. It needs only the plan's vector width, alignment and room for maxima.
Meshes meshes_for(const Schedule& schedule, const KernelPlan& plan, NodeId top);

// The most among those that the plan sieves, or 0.
std::int64_t most_maxima(const Schedule& schedule, const KernelPlan& plan);

}  // namespace rowjit::detail
