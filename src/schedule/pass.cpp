#include "schedule/pass.hpp"

#include <algorithm>
#include <utility>

#include "ir/traversal.hpp"

namespace rowjit::detail {

std::vector<NodeId> row_operands(const Node& node) {
  std::vector<NodeId> operands = node.arguments;
  if (node.is<action::Reduce>()) operands.resize(node.as<action::Reduce>().operands());
  if (node.is<action::Pick>() || node.is<action::Draw>()) operands.resize(1);
  return operands;
}

Pass::Pass(const Program& program, std::vector<NodeId> wanted)
    : results(std::move(wanted)), body(column_slice(program, results)) {
  // A pick loads for itself, so only what is needed at the pass's own columns counts as read.
  enum class Need { none, elsewhere, here };
  std::vector<Need> needs(program.nodes.size());
  for (const NodeId result : results) needs[result] = Need::here;
  for (NodeId id = needs.size(); id-- > 0;) {
    const Node& node = program.nodes[id];
    if (needs[id] == Need::none || !varies_by_column(node.axes) || node.is_kept()) continue;
    for (std::size_t i = 0; i < node.arguments.size(); ++i) {
      Need& need = needs[node.arguments[i]];
      need = std::max(need, node.is<action::Pick>() && i == 0 ? Need::elsewhere : needs[id]);
    }
  }

  for (NodeId id = 0; id < needs.size(); ++id) {
    const Node& node = program.nodes[id];
    if (needs[id] == Need::none || !varies_by_column(node.axes) || node.is_kept()) continue;
    if (node.is_local()) groups.push_back(id);
    if (node.is<action::Input>() && needs[id] == Need::here && node.stage == 0) {
      const Extent extent = program.operands[node.as<action::Input>().operand].extent;
      (varies_by_row(extent) ? reads.matrices : reads.per_column).push_back(id);
    }
    for (const NodeId argument : node.arguments) {
      const bool is_invariant = !varies_by_column(program.nodes[argument].axes);
      if (is_invariant && std::ranges::count(invariants, argument) == 0)
        invariants.push_back(argument);
    }
  }
}

}  // namespace rowjit::detail
