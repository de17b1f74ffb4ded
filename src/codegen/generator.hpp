// Writes the CUDA source of a program under a plan.
#pragma once

#include <cstdint>
#include <string>

#include "plan/companion.hpp"

namespace rowjit::detail {

// The threads of a block of the kernels before and after the rows, as in
// templates/rowjit/totals.cuh.
inline std::uint32_t small_kernel_threads(const SumCounts& sums) {
  return sums.columns > 0 ? 256 : 1024;
}

struct KernelSource {
  std::string description;  // one line for people
  std::string text;

  // The names of the kernel functions. Only sums over rows bring those before and after the rows.
  std::string before_rows{};
  std::string entry{};
  std::string after_rows{};
  std::string companion{};
};

// Each kernel's parameters are the rows of the launch, the program's operands in order, and those
// of RowNumbers, Slabs, Sums, Steps and Strips that it has.
KernelSource generate(const Schedule& schedule, const KernelPlan& plan,
                      const std::optional<Companion>& companion);

}  // namespace rowjit::detail
