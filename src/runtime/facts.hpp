// What a call has to know of its program before it can name its kernel.
#pragma once

#include <cstdint>

#include "call/operation.hpp"
#include "schedule/schedule.hpp"

namespace rowjit::detail {

struct ProgramFacts {
  explicit ProgramFacts(const Program& program);

  // Building a program takes many times as long as a launch, so these are kept.
  static const ProgramFacts& of(const Operation& operation, Signature signature);

  SumCounts sums;
  bool is_plain;
  std::int64_t least_ranged_cols;
  std::int64_t most_cols_in_slabs;
};

}  // namespace rowjit::detail
