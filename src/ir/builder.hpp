// Makes the graph of a row program, node by node. values.hpp writes it as C++ expressions.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "ir/program.hpp"

namespace rowjit::detail {

class ProgramBuilder;

struct Value {
  ProgramBuilder* builder;
  NodeId id;

  // Adding a node may move the others, so this is a copy.
  Node node() const;
  Axes axes() const;
  Type type() const;
  Size width() const;
  Value argument(std::size_t index) const;

  // Gives the value a variable of this name in the generated source.
  Value named(std::string name) const;

  bool operator==(const Value&) const = default;
};

struct Slope {
  Value argument;
  Value derivative;
};

class ProgramBuilder {
 public:
  // `operands` are those that are present, each with its dtype.
  ProgramBuilder(std::string name, std::vector<Operand> operands);

  bool has(std::string_view operand) const { return program_.has(operand); }
  DType dtype_of(std::string_view operand) const;

  // The value of a number, if the program serves no other.
  std::optional<double> compiled_value(std::string_view operand) const;

  const Program& so_far() const { return program_; }

  // A table needs the index of a row.
  Value input(std::string_view operand, std::optional<Value> index = {});
  std::optional<Value> optional_input(std::string_view operand);
  Value constant(double value);
  Value integer(std::int64_t value);
  Value column_count(Size of = Size::cols());
  Value exact_column_count(Size of = Size::cols());
  Value column_index(Size width = Size::cols());

  // The outputs must be written so that they do not depend on such a row.
  void skip_rows_where(Value condition);

  // Promises the same of the matrices' columns from `end` on.
  void read_rows_until(Value end);

  // Does nothing for an optional output that is absent.
  void output(std::string_view operand, Value value, std::optional<Value> index = {});

  // With no check and no conversion.
  void output(const Output& output) { program_.outputs.push_back(output); }

  // The arguments must have the types that the action takes. Doing the same again gives the same
  // value. Without a width, it has that of its arguments.
  Value add(Action action, const std::vector<Value>& arguments, std::optional<Size> width = {});

  // Gives a value what the source calls another program's node, and how that must round.
  void inherit(Value value, const Node& original);
  void rename(Value value, std::string name);

  // States the derivative of a function of one argument that takes several nodes. The chain rule
  // would take longer, and pass through products that may overflow.
  Value with_slope(Value result, Slope slope);
  std::optional<Slope> slope_of(Value result) const;

  // Drops the values that no output needs.
  Program finish() &&;

 private:
  std::size_t index_of(std::string_view operand) const;
  Axes axes_of(const Node& node) const;
  Size width_of(const Node& node) const;
  Type type_of(const Node& node) const;

  Program program_;
  std::map<std::tuple<Action, std::vector<NodeId>, Size>, NodeId> known_;
  std::map<NodeId, Slope> slopes_;
};

}  // namespace rowjit::detail
