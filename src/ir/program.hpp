// A row program: the graph of values from which an operation's outputs follow.
#pragma once

#include <bit>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "ir/form.hpp"
#include "ir/functions.hpp"
#include "ir/reductions.hpp"
#include "rowjit/catalog.hpp"

namespace rowjit::detail {

using NodeId = std::size_t;

// Where a lowered value's columns lie in a longer row: column j at start + step * (j / repeat).
struct Part {
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t repeat = 1;

  auto operator<=>(const Part&) const = default;
};

// The columns in each group, for what works by group. Empty for the whole row.
using Group = std::optional<Size>;

// Of a top-k. They wait in one block's shared memory.
constexpr int max_winners = 8192;

// Of a draw, whose masses then add up within 63 bits.
constexpr std::int64_t max_drawn_cols = 1 << 21;

// A draw weighs a row in spans of so many columns, as in templates/rowjit/spans.cuh.
constexpr std::int64_t span_columns = 256;

// Up to this top-k, it draws from the sorted winners instead: templates/rowjit/shortlist.cuh.
constexpr std::int64_t most_shortlisted = 1024;

// What a node does with its arguments.
namespace action {

// A table's first argument is the index of its row; with no such row, all of its bits are set.
// Once lowered, it gives all `part.step` elements at each column, and may end with an argument that
// says where they are needed.
struct Input {
  std::size_t operand;
  Part part{};

  auto operator<=>(const Input&) const = default;
};

struct Constant {
  double value;  // that the node's type can hold
  Type type;

  // By their bits, which tell the two zeros apart and put NaN in order.
  auto operator<=>(const Constant& other) const {
    return std::pair(std::bit_cast<std::uint64_t>(value), type) <=>
           std::pair(std::bit_cast<std::uint64_t>(other.value), other.type);
  }
  bool operator==(const Constant& other) const { return (*this <=> other) == 0; }
};

struct ColumnCount {
  bool is_exact;  // an integer, and otherwise a real
  Size of{};

  auto operator<=>(const ColumnCount&) const = default;
};

struct ColumnIndex {
  std::int64_t start = 0;

  auto operator<=>(const ColumnIndex&) const = default;
};

// Among all rows of the call, from 0, with the last of their axes running fastest.
struct RowNumber {
  auto operator<=>(const RowNumber&) const = default;
};

// The argument, repeated along those of these axes that it lacks.
struct Broadcast {
  Axes axes;

  auto operator<=>(const Broadcast&) const = default;
};

struct Apply {
  Function function;

  auto operator<=>(const Apply&) const = default;
};

struct Round {
  DType dtype;

  auto operator<=>(const Round&) const = default;
};

// The first argument, which follows from an input that need not be read where the second is false.
struct Guard {
  auto operator<=>(const Guard&) const = default;
};

// Every `step`-th column of the argument, from `start` on.
struct Slice {
  Size start;
  std::int64_t step;

  auto operator<=>(const Slice&) const = default;
};

// The row of which each argument is one of these slices. What they leave out is 0.
struct Join {
  std::vector<Slice> places;

  auto operator<=>(const Join&) const = default;
};

// Each column of the argument, so many times in turn.
struct Repeat {
  Size times;

  auto operator<=>(const Repeat&) const = default;
};

// The first argument at the column or columns that the second gives. Where there is no such column,
// a real is NaN and an integer -1.
struct Pick {
  auto operator<=>(const Pick&) const = default;
};

// The columns of the argument's k largest elements, or those of each group in turn, from the
// largest down. NaN counts as the largest, and of equals the first comes first.
struct Top {
  int k;
  bool smallest;  // those of the k smallest instead, from the smallest up
  Group by{};
  bool is_sorted = true;  // or else in the order of their columns, for more than a warp can pick

  auto operator<=>(const Top&) const = default;
};

// A row of zeros, to which the first argument is added at the columns that the second gives.
struct Scatter {
  bool is_distinct;  // no column comes twice

  auto operator<=>(const Scatter&) const = default;
};

// The orthonormal Walsh-Hadamard transform of the row, or of each group.
struct Hadamard {
  Group by{};

  auto operator<=>(const Hadamard&) const = default;
};

// A column among those that the filters leave of a row of logits: a random one by their softmax, or
// without a seed and an offset the last in their order. It is -1 if the row has a NaN or only -inf,
// and the last is -1 too if no filter is set.
struct Draw {
  enum Argument : std::uint8_t { logits, temperature, top_k, top_p, min_p, seed, offset };

  bool is_random;
  bool is_joint;  // top-p goes by the mass of the whole row, and not of what the others leave
  bool is_apart;  // independent of any draw that is not, even with the same seed and offset

  auto operator<=>(const Draw&) const = default;
};

// Reduces along the row. Its arguments are the operands of each piece, and then any parameters.
struct Reduce {
  Reduction reduction;
  Group by{};
  std::size_t pieces = 1;  // a lowered row may come in several
  bool is_local = false;   // once lowered: gives each column the state of its own group

  std::size_t operands() const { return pieces * reduction->operands(); }
  auto operator<=>(const Reduce&) const = default;
};

// One number from the state of a Reduce.
struct Component {
  std::size_t index;

  auto operator<=>(const Component&) const = default;
};

// Once lowered: one of the elements that an Input with a step has at each column.
struct Phase {
  std::int64_t index;

  auto operator<=>(const Phase&) const = default;
};

// Once lowered: a component of what a kept node has found. A Top has the columns and
// then their values.
struct Fetch {
  std::size_t component;
  Part part;

  auto operator<=>(const Fetch&) const = default;
};

// When a sum over all rows is known.
enum class SumKind {
  early,    // of values that need no matrix: a scalar, before any row is read
  late,     // of other per-row values: a scalar, for scalar outputs
  columns,  // of a matrix: a value for each column, which goes straight to an output
};

// A sum of columns may have a second argument: a scalar, which is its value if there are no rows.
struct SumRows {
  SumKind kind;

  auto operator<=>(const SumRows&) const = default;
};

}  // namespace action

using Action =
    std::variant<action::Input, action::Constant, action::ColumnCount, action::ColumnIndex,
                 action::Broadcast, action::Apply, action::Round, action::Guard, action::Slice,
                 action::Join, action::Repeat, action::Pick, action::Top, action::Scatter,
                 action::Reduce, action::Component, action::Phase, action::Fetch, action::SumRows,
                 action::RowNumber, action::Hadamard, action::Draw>;

struct Node {
  Action action;
  std::vector<NodeId> arguments;
  Axes axes{};
  Size width{};  // if it varies along the row
  Type type = Type::real;
  int stage = 0;            // how many exchanges come before the value is known
  bool needs_row = false;   // whether it depends on a matrix or a reduction
  bool is_late = false;     // whether it is known only after the last row
  std::string name{};       // for the generated source; may be empty
  bool is_unfused = false;  // a product that must round by itself

  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(action);
  }

  // Each throws for a node of another kind.
  template <class Kind>
  const Kind& as() const {
    return std::get<Kind>(action);
  }
  Function function() const { return as<action::Apply>().function; }
  Reduction reduction() const { return as<action::Reduce>().reduction; }

  bool reduces_row() const { return is<action::Reduce>() && !as<action::Reduce>().by; }
  bool is_local() const { return is<action::Reduce>() && as<action::Reduce>().is_local; }

  // Whether it has many results for each row, which any of the row's threads may want.
  bool is_kept() const {
    return is<action::Top>() || is<action::Scatter>() || is<action::Hadamard>() ||
           (is<action::Reduce>() && !reduces_row() && !is_local());
  }

  // Whether a row's threads have to meet before it is known.
  bool ends_stage() const { return reduces_row() || is_kept() || is<action::Draw>(); }

  bool calls(Function which) const { return is<action::Apply>() && function() == which; }
  bool reduces(Reduction which) const { return reduces_row() && reduction() == which; }
};

struct Output {
  std::size_t operand;
  NodeId value;
  std::optional<NodeId> index{};  // of a table's row; with no such row, nothing is written

  // Once lowered, an operand may be written in parts. Those that interleave follow each other.
  Part part{};

  // Or else at these columns, over zeros that an earlier output wrote.
  std::optional<NodeId> columns{};
};

struct Program {
  std::string name;
  std::vector<Operand> operands;  // only those that are present, each with its dtype
  std::vector<Node> nodes;        // each after its arguments; all lead to an output
  std::vector<Output> outputs;

  // Where this per-row condition holds, no output depends on the row, so it need not be read.
  std::optional<NodeId> skip{};

  // The same for the matrices' columns from this per-row integer on.
  std::optional<NodeId> reach{};

  // Whether a user chose its names, which may then be any that CUDA has too.
  bool is_formula = false;

  bool has(std::string_view operand) const;
  Size width_of(std::size_t operand) const;

  // Those whose values have just these axes.
  std::vector<Output> outputs_with(Axes axes) const;

  // A lowered Input has these among its arguments, or not.
  std::optional<NodeId> index_of(const Node& input) const;
  std::optional<NodeId> guard_of(const Node& input) const;
};

}  // namespace rowjit::detail
