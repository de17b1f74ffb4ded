// Top-k in float64.
#pragma once

#include <vector>

#include "ir/estimate.hpp"
#include "ir/program.hpp"

namespace rowjit::detail {

// The winners' columns, group by group. One that rounding might swap with another has no bound.
std::vector<Estimate> top_columns(const std::vector<Estimate>& row, action::Top top,
                                  std::int64_t group);

}  // namespace rowjit::detail
