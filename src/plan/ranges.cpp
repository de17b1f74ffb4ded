#include "plan/ranges.hpp"

#include <algorithm>
#include <bit>

#include "ir/traversal.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {

ColumnRange range_around(std::int64_t cols) {
  const auto step = std::max<std::int64_t>(1, std::bit_floor<std::uint64_t>(cols - 1) / 4);
  const std::int64_t most = divide_up(cols, step) * step;
  return {most - step + 1, std::min(most, max_cols)};
}

std::int64_t least_ranged_cols(const Program& program) {
  constexpr std::int64_t never = max_cols + 1;
  if (!is_plain(program) && !sums_of(program, action::SumKind::columns).empty()) return never;
  std::int64_t least = 1;
  for (const Node& node : program.nodes) {
    const auto* count = std::get_if<action::ColumnCount>(&node.action);
    const Size width = count != nullptr ? count->of : node.width;
    const bool moves_columns = node.is<action::Slice>() || node.is<action::Join>() ||
                               node.is<action::Repeat>() || node.is<action::Draw>() ||
                               node.is<action::Hadamard>() ||
                               (node.is<action::Reduce>() && !node.reduces_row()) ||
                               (node.is<action::Top>() && node.as<action::Top>().by);
    if (moves_columns || (width != Size::cols() && !width.is_constant())) return never;
    // The row itself has to stay the longest.
    if (width.is_constant()) least = std::max(least, width.number() + 1);
  }
  const bool has_row =
      std::ranges::any_of(program.outputs,
                          [&](const Output& output) {
                            return varies_by_column(program.nodes[output.value].axes) &&
                                   program.nodes[output.value].width == Size::cols();
                          }) ||
      std::ranges::any_of(program.nodes, [&](const Node& node) {
        return (node.reduces_row() || node.is<action::Top>()) &&
               program.nodes[node.arguments[0]].width == Size::cols();
      });
  return has_row || is_plain(program) ? least : never;
}

}  // namespace rowjit::detail
