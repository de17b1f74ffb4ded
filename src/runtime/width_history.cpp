#include "runtime/width_history.hpp"

#include <iterator>

namespace rowjit::detail {
namespace {

// A model has a few widths, and they are far apart.
constexpr std::ptrdiff_t most_close_widths = 4;
constexpr std::size_t most_widths = 32;

std::ptrdiff_t count_within(const std::set<std::int64_t>& widths, std::int64_t least,
                            std::int64_t most) {
  return std::distance(widths.lower_bound(least), widths.upper_bound(most));
}

}  // namespace

bool WidthHistory::is_changing(const CallSpec& call) {
  const std::lock_guard lock(mutex_);
  auto& [exact, ranged] = of_calls_[{call.operation, call.signature.hash()}];
  const std::int64_t cols = call.cols;
  const bool changes =
      !exact.contains(cols) &&
      (count_within(exact, cols - cols / 4, cols + cols / 4) >= most_close_widths ||
       count_within(ranged, cols / 2, cols * 2) > 0 || exact.size() >= most_widths);
  (changes ? ranged : exact).insert(cols);
  return changes;
}

}  // namespace rowjit::detail
