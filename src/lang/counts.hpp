// Finds the reals that can only be whole numbers, such as the sum of a condition. They must not be
// rounded to 16 bits unasked, and most can be worked out in integers instead.
#pragma once

#include <optional>

#include "ir/builder.hpp"

namespace rowjit::detail {

bool is_whole(Value x);

// Whole, and not just a mix of conditions and constants: it follows from a sum or an integer.
bool is_count(Value x);

// Whether it is an integer that follows from the columns of an integer tensor, or from a selection.
bool has_integer_columns(Value x);

// The same number as an integer, if it follows from integers and conditions by exact steps.
std::optional<Value> exact_integer(Value x);

}  // namespace rowjit::detail
