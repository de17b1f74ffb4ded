// Takes the parts out of a program, for one row length.
//
// A slice of a result is the result of slices. So slices sink to the inputs, where they only change
// an address, and joins rise to the outputs and reductions, which then come in pieces. A thread has
// the same columns of all that a piece is made from, so no value moves between threads. What cannot
// be put that way becomes a pick, which works a value out again at any column.
#pragma once

#include <cstdint>

#include "ir/program.hpp"

namespace rowjit::detail {

// The result has no Guard, Slice, Join or Repeat, and all of its widths are constant.
Program lower(const Program& program, std::int64_t cols);

}  // namespace rowjit::detail
