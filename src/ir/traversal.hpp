// Walks over a program's graph. Each gives nodes after their arguments.
#pragma once

#include <span>
#include <vector>

#include "ir/program.hpp"

namespace rowjit::detail {

template <class Predicate>
std::vector<NodeId> nodes_where(const Program& program, Predicate holds) {
  std::vector<NodeId> found;
  for (NodeId id = 0; id < program.nodes.size(); ++id) {
    if (holds(program.nodes[id])) found.push_back(id);
  }
  return found;
}

template <class Kind>
std::vector<NodeId> nodes_of(const Program& program) {
  return nodes_where(program, [](const Node& node) { return node.is<Kind>(); });
}

std::vector<NodeId> sums_of(const Program& program, action::SumKind kind);

// The arguments that a node takes at its own column. The others it looks at as whole rows.
std::span<const NodeId> arguments_at_column(const Node& node);

// What must be evaluated at a column to get `roots` there: the nodes that vary along the row, down
// to the inputs, to values of the whole row, and to those that come from other columns.
std::vector<NodeId> column_slice(const Program& program, const std::vector<NodeId>& roots);

// Whether all of its rows have `cols` columns, and each is read and written where it lies.
// One that draws or numbers its rows is not, since not every kind of plan can do that.
bool is_plain(const Program& program);

// The most reductions that wait for each other in turn.
int reduction_depth(const Program& program);

}  // namespace rowjit::detail
