// What a formula's declarations say of its axes and its operands' shapes.
#pragma once

#include <string>
#include <vector>

#include "lang/syntax.hpp"

namespace rowjit::detail {

// Some of the axes that rows lie along, as a bit for each.
using AxisSet = unsigned;

class RowAxes {
 public:
  // Throws a FormulaFault if a call could not tell the size of one.
  explicit RowAxes(const Syntax& syntax);

  // From the outermost on. Empty if the formula names none but rows, and has no table.
  const std::vector<std::string>& names() const { return names_; }

  AxisSet all() const { return (1U << names_.size()) - 1; }

  // Not counting one that is indexed.
  AxisSet of(const Form& form) const;

  // The first that is not in the set.
  const std::string& first_outside(AxisSet axes) const;

  // The shape of a value that has them all.
  Form whole(std::optional<Size> width) const;

  // Gives an operand the extent and the form that go with a shape.
  Operand shaped(Operand operand, Form form) const;

 private:
  std::vector<std::string> names_;
};

}  // namespace rowjit::detail
