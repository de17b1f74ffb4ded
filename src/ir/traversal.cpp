#include "ir/traversal.hpp"

#include <algorithm>

namespace rowjit::detail {

std::vector<NodeId> sums_of(const Program& program, action::SumKind kind) {
  return nodes_where(program, [&](const Node& node) {
    const auto* sum = std::get_if<action::SumRows>(&node.action);
    return sum != nullptr && sum->kind == kind;
  });
}

std::span<const NodeId> arguments_at_column(const Node& node) {
  if (node.is<action::Pick>()) return std::span(node.arguments).subspan(1);
  const bool moves = node.is<action::Slice>() || node.is<action::Join>() ||
                     node.is<action::Repeat>() || node.is<action::Fetch>();
  if (moves || node.is<action::Reduce>() || node.is_kept()) return {};
  return node.arguments;
}

std::vector<NodeId> column_slice(const Program& program, const std::vector<NodeId>& roots) {
  std::vector<bool> is_needed(program.nodes.size());
  for (const NodeId root : roots) is_needed[root] = true;
  std::vector<NodeId> slice;
  for (NodeId id = program.nodes.size(); id-- > 0;) {
    const Node& node = program.nodes[id];
    if (!is_needed[id] || !varies_by_column(node.axes)) continue;
    slice.push_back(id);
    for (const NodeId argument : arguments_at_column(node)) is_needed[argument] = true;
  }
  std::ranges::reverse(slice);
  return slice;
}

bool is_plain(const Program& program) {
  const auto stays_in_place = [](const Node& node) {
    if (node.is<action::Draw>() || node.is<action::RowNumber>()) return false;
    return !varies_by_column(node.axes) ||
           (node.width == Size::cols() && !node.is<action::Guard>() &&
            arguments_at_column(node).size() == node.arguments.size());
  };
  return std::ranges::all_of(program.nodes, stays_in_place) &&
         std::ranges::none_of(program.operands, is_table);
}

int reduction_depth(const Program& program) {
  int depth = 0;
  for (const Node& node : program.nodes) depth = std::max(depth, node.stage);
  return depth;
}

}  // namespace rowjit::detail
