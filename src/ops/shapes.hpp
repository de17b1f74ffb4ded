// Operands with named axes, and tables, as a formula's declarations give them.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "call/operation.hpp"
#include "ir/form.hpp"
#include "support/text.hpp"

namespace rowjit::detail {

// A width that follows from the operation's first compiled number, and how the manual writes it.
struct CompiledWidth {
  Size fixed;
  Size per_number;
  std::string text;
};

// As many columns as that number, which is called `name`.
inline CompiledWidth as_many_as(std::string name) { return {Size(0), Size(1), std::move(name)}; }

// In an operation that uses this, every tensor with an axis must come from it. The axis `any_axes`
// stands for any number of them.
class Shapes {
 public:
  using Names = std::vector<std::string>;

  // Those that the rows lie along, from the outermost on.
  explicit Shapes(Names row_axes) : row_axes_(std::move(row_axes)) {}

  // With `.indexed`, a table. The operand's extent is replaced.
  Operand shaped(Operand operand, Form form) const {
    form.row_axes = row_axes_;
    const bool is_shared = form.axes.empty() || form.lacks_row_axes();
    operand.extent = !form.width ? Extent::per_row
                     : is_shared ? Extent::per_column
                                 : Extent::matrix;
    operand.shape = shape_text(form);
    operand.form = std::make_shared<const Form>(std::move(form));
    return operand;
  }

  Operand shaped(Operand operand, Form form, const CompiledWidth& width) const {
    Names parts = form.axes;
    parts.push_back(width.text);
    form.width = width.fixed;
    form.width_per_number = width.per_number;
    operand = shaped(std::move(operand), std::move(form));
    operand.shape = "[" + join(parts, ", ") + "]";
    return operand;
  }

  // With all of the rows' axes.
  Operand matrix(Operand operand) const {
    return shaped(std::move(operand), {.axes = row_axes_, .width = Size::cols()});
  }
  Operand matrix(Operand operand, const CompiledWidth& width) const {
    return shaped(std::move(operand), {.axes = row_axes_}, width);
  }
  Operand per_row(Operand operand) const { return shaped(std::move(operand), {.axes = row_axes_}); }

  Operand per_column(Operand operand) const {
    return shaped(std::move(operand), {.width = Size::cols()});
  }

  // Each row reads or writes one of its entries, or a few.
  Operand table(Operand operand, std::string entries) const {
    return shaped(std::move(operand),
                  {.axes = {std::move(entries)}, .indexed = 0, .width = Size::cols()});
  }

  // Many rows read each entry, so it is worth keeping in the caches, as a weight is.
  static Operand reread(Operand table) {
    table.extent = Extent::per_column;
    return table;
  }

 private:
  Names row_axes_;
};

}  // namespace rowjit::detail
