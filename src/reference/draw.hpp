// Draws and their filters in float64. A result that rounding might change has no bound.
#pragma once

#include <vector>

#include "ir/estimate.hpp"
#include "ir/random.hpp"

namespace rowjit::detail {

struct DrawFilters {
  Estimate temperature;
  Estimate top_k;
  Estimate top_p;
  Estimate min_p;
  bool is_joint;
};

// Both are as action::Draw has them.
Estimate last_kept(const std::vector<Estimate>& logits, const DrawFilters& filters);
Estimate drawn_column(const std::vector<Estimate>& logits, const DrawFilters& filters,
                      Random random);

}  // namespace rowjit::detail
