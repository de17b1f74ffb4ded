// One loop along a row, or along a part of it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ir/program.hpp"

namespace rowjit::detail {

// The Input nodes that are read column by column. One whose index waits for an exchange is in
// neither list: it can only be loaded where it is used.
struct Reads {
  std::vector<NodeId> matrices;
  std::vector<NodeId> per_column;  // and any others that several rows share
};

struct Pass {
  Pass() = default;
  Pass(const Program& program, std::vector<NodeId> wanted);

  std::vector<NodeId> results;     // what it hands on at each column; they have one width
  std::vector<NodeId> body;        // what it evaluates there, in order
  std::vector<NodeId> invariants;  // the values of the whole row that it uses, in its picks too

  // The local reductions that it needs, in order. Each has a turn over a tile before the body.
  std::vector<NodeId> groups;
  Reads reads;  // of the body and of those
};

// The operands of a reduction, a selection or a scatter, or what a pick or a draw chooses from.
std::vector<NodeId> row_operands(const Node& node);

}  // namespace rowjit::detail
