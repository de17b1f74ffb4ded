#include "reference/selection.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

std::vector<Estimate> top_of_group(std::span<const Estimate> row, action::Top top) {
  const auto is_above = [&](std::int64_t a, std::int64_t b) {
    return row[a].value > row[b].value || (std::isnan(row[a].value) && !std::isnan(row[b].value));
  };
  const auto comes_first = [&](std::int64_t a, std::int64_t b) {
    return is_above(a, b) || is_above(b, a) ? is_above(a, b) != top.smallest : a < b;
  };
  std::vector<std::int64_t> columns(row.size());
  std::iota(columns.begin(), columns.end(), 0);
  // With the runner-up, which the last winner must be clear of.
  const std::int64_t ranked = std::min<std::int64_t>(top.k + 1, std::ssize(row));
  std::ranges::partial_sort(columns, columns.begin() + ranked, comes_first);

  const double worst_error = std::ranges::max(row, {}, &Estimate::error).error;
  const auto may_swap = [&](std::int64_t rank, std::int64_t other) {
    return other >= 0 && other < ranked &&
           is_close_call(row[columns[rank]], {row[columns[other]].value, worst_error});
  };
  std::vector<Estimate> winners;
  for (std::int64_t rank = 0; rank < top.k; ++rank) {
    const bool is_doubtful = top.is_sorted ? may_swap(rank, rank - 1) || may_swap(rank, rank + 1)
                                           : may_swap(top.k - 1, top.k);
    winners.push_back({static_cast<double>(columns.at(rank)), is_doubtful ? infinity : 0});
  }
  if (!top.is_sorted) std::ranges::sort(winners, {}, &Estimate::value);
  return winners;
}

}  // namespace

std::vector<Estimate> top_columns(const std::vector<Estimate>& row, action::Top top,
                                  std::int64_t group) {
  std::vector<Estimate> winners;
  for (std::int64_t first = 0; first < std::ssize(row); first += group) {
    for (const Estimate winner : top_of_group(std::span(row).subspan(first, group), top)) {
      winners.push_back({static_cast<double>(first) + winner.value, winner.error});
    }
  }
  return winners;
}

}  // namespace rowjit::detail
