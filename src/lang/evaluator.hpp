// Turns a formula's statements into the values of a program.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "ir/builder.hpp"
#include "lang/sizes.hpp"

namespace rowjit::detail {

struct FormulaOutput {
  const Statement* statement;
  Form form;    // as declared, or else that of its value
  Value value;  // of a per-column output: the matrix that is to be summed over rows
  std::optional<Value> of_no_rows;  // and what it is if there are none
  std::optional<Value> index;       // of a table
  bool is_count;                    // a whole number that 16 bits may not hold
};

struct Evaluation {
  std::vector<FormulaOutput> outputs;
  Rules rules;
  std::set<std::string> streamed_tables;  // of which each row may read another entry
};

// Gives what stands for the sum of a per-row value over all rows. It is called in a fixed order.
using SumOverRows = std::function<Value(Value)>;

// `p` must have the formula's inputs. Throws a FormulaFault.
Evaluation evaluate_formula(const Syntax& syntax, ProgramBuilder& p, const SumOverRows& sum);

}  // namespace rowjit::detail
