// Turns a program's values into C++ expressions, and the variables that they need.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "codegen/lines.hpp"
#include "codegen/names.hpp"
#include "plan/planner.hpp"

namespace rowjit::detail {

// The variables that hold a tile of each Input. A pass loads any other where it is used.
using Tiles = std::map<NodeId, std::string>;

class Expressions {
 public:
  Expressions(const Schedule& schedule, const KernelPlan& plan, Lines& out);

  Names& names() { return names_; }
  const std::string& parameter(std::size_t operand) const { return names_.parameter(operand); }

  // The kernel's signature, from `entry` on.
  std::string signature(const std::string& entry) const;

  std::string length_of(Size size) const;

  // An expression for a value that is the same along the row. Declares what it needs first.
  std::string row_value(NodeId id);

  // What its accumulator is constructed from, in braces. Empty if nothing.
  std::string parameters_of(NodeId reduction);

  // Declares the row values that a pass uses. Call this before opening the pass.
  void declare_invariants(const Pass& pass);

  // Vectors of its results at the slot `at`. Declares the values that they share.
  std::vector<std::string> results_of(const Pass& pass, const Tiles& tiles = {});

  // From now on, picks from this operand go to that variable.
  void pick_from(std::size_t operand, const std::string& panel) { panels_[operand] = panel; }

  // An operand's row as a Part, of templates/rowjit/parts.cuh.
  std::string whole_row(std::size_t operand, std::optional<NodeId> index);

  // What a load or a store names: the parameter itself if that will do, and otherwise a Part.
  std::string place_of(NodeId input);
  std::string place_of(const Output& output);

 private:
  struct Text {
    std::string code;
    int precedence = 0;      // of its outermost operator; 0 if it needs no parentheses anywhere
    bool is_vector = false;  // if not, it is one number for all of a slot's columns
  };

  std::string place_of(std::size_t operand, std::optional<NodeId> index, Part part, NodeId value,
                       bool needs_part);
  Text spell(NodeId id);
  Text spell_call(Spelling spelling, const Node& call);
  Text spell_input(NodeId id);
  Text spell_fetch(const Node& node);
  Text declare(NodeId id, const Text& text);
  Text declare_pick(NodeId id);
  const Text& text_of(NodeId id);

  const Schedule& schedule_;
  const Program& program_ = schedule_.program;
  const KernelPlan& plan_;
  Lines& out_;
  Names names_{program_};
  std::vector<int> uses_;
  std::map<NodeId, Text> texts_;
  std::map<std::size_t, std::string> panels_;
};

}  // namespace rowjit::detail
