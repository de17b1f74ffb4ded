// A kernel for few rows may have a companion in its source and cubin: a second kernel, which is
// quicker for the calls that it can serve. It spreads huge rows over the whole GPU, which takes
// scratch; or it sums columns in strips, with no kernel after it; or both.
#pragma once

#include <cstdint>
#include <optional>

#include "plan/planner.hpp"

namespace rowjit::detail {

struct Companion {
  Schedule schedule;  // without the sums of columns
  KernelPlan plan;
};

constexpr std::int64_t least_huge_cols = 32768;

// Whether a cluster for each row would leave much of the GPU idle, for long.
bool are_huge(std::int64_t rows, std::int64_t cols, std::size_t element_bytes, bool is_across);

std::optional<Companion> plan_companion(const Schedule& schedule, const Problem& problem,
                                        const KernelPlan& plan);

}  // namespace rowjit::detail
