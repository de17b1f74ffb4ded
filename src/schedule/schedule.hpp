// The order in which a program works on a row, with no GPU in mind:
//
//   loads -> (passes -> exchange -> what is kept) for each stage -> epilogue
//
// Each pass recomputes its values from the inputs. There is one for each width of row that a stage
// works on, so most programs have just one.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "ir/program.hpp"
#include "schedule/pass.hpp"

namespace rowjit::detail {

// A pass that all of a row's threads make together, tile by tile.
struct Sweep {
  Pass pass;

  // What takes the results, in their order: a reduction its operands, or an output one value.
  std::vector<NodeId> reductions{};
  std::vector<Output> outputs{};
};

// What does not wait for each other shares a stage, and its reductions share an exchange: the
// all-reduce among a row's threads.
struct Stage {
  std::vector<Sweep> sweeps;
  std::vector<NodeId> reductions;  // whose states the exchange carries
  std::vector<NodeId> draws;       // made after it, one by one
  std::vector<NodeId> kept;        // found after those, one by one
};

// All the work on rows of one width. A thread has the same columns throughout.
struct Domain {
  std::int64_t cols;
  Reads reads{};                  // of all of its passes together
  std::vector<NodeId> nodes{};    // that they evaluate, and those that they are for
  std::vector<Output> outputs{};  // that they store or sum
  int passes = 0;

  int column_sums(const Program& program) const;
};

// How many sums over rows there are of each kind.
struct SumCounts {
  int early = 0;
  int late = 0;
  int columns = 0;
  std::vector<Size> widths{};  // of the last kind; empty if they are all cols

  bool any() const { return early + late + columns > 0; }

  // The floats that it takes to have each sum of columns once.
  std::int64_t length(std::int64_t cols) const;
};

// Of a program that is not lowered.
SumCounts sum_counts_of(const Program& program);

struct Schedule {
  enum class ColumnSums : std::uint8_t { with_rows, left_out };

  // Throws, and says why, if no kernel can do what the program asks.
  Schedule(Program original, std::int64_t cols, ColumnSums summing = ColumnSums::with_rows);

  std::int64_t cols;
  SumCounts sums;
  bool is_plain;    // as the function of that name says; then nothing needs lowering
  Program program;  // lowered

  bool numbers_rows;

  std::int64_t width_of(NodeId id) const { return program.nodes[id].width.at(cols); }
  std::int64_t row_length(std::size_t operand) const { return program.width_of(operand).at(cols); }

  // Passes

  std::vector<Stage> stages;
  std::vector<Sweep> epilogue;   // after the last exchange, for the outputs with columns
  std::vector<Sweep> scattered;  // after that, for those that go to columns of their own

  // The widest comes first. There is always one.
  std::vector<Domain> domains;

  // Null if no pass has that width.
  const Domain* domain_of(NodeId id) const;
  const Domain* domain_of(const Pass& pass) const { return domain_of(pass.results.front()); }

  // How each pick, draw, local reduction and kept node gets its operands.
  std::map<NodeId, Pass> inner_passes;

  // Whether any element is needed again after an exchange.
  bool revisits_row() const { return domains.front().passes > 1; }

  // What is held

  std::vector<NodeId> reread_matrices;  // those that more than one pass reads
  std::vector<NodeId> row_inputs;       // loaded once, before the first pass
  std::vector<NodeId> kept;             // of all stages
  std::vector<NodeId> draws;

  // Picks of one column

  std::vector<std::vector<NodeId>> picks;  // by the number of exchanges that they wait for

  // Those that must be complete before the last exchange, since the epilogue may write in place.
  std::vector<NodeId> awaited_picks;

  // An output and an input, as operands, of which one thread may write an element that another has
  // yet to read.
  std::set<std::pair<std::size_t, std::size_t>> not_in_place;

  // Sums over rows, by action::SumKind

  std::vector<NodeId> early_sums;
  std::vector<NodeId> late_sums;
  std::vector<NodeId> column_sums;  // those that are best aligned come first

  // Whether anything is left to do after the last row.
  bool has_totals() const;
};

}  // namespace rowjit::detail
