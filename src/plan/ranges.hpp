// Ranges of row lengths that one kernel serves.
#pragma once

#include <cstdint>

#include "ir/program.hpp"

namespace rowjit::detail {

struct ColumnRange {
  std::int64_t least;
  std::int64_t most;
};

// The one that calls use for this length. There are four for each doubling.
ColumnRange range_around(std::int64_t cols);

// From which length on a program's kernel can take it as a launch argument. Past any length if it
// has parts or groups, whose places follow from the length.
std::int64_t least_ranged_cols(const Program& program);

}  // namespace rowjit::detail
