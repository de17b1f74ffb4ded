#include "ir/form.hpp"

#include "support/format.hpp"
#include "support/text.hpp"

namespace rowjit::detail {

bool Form::has(std::string_view axis) const { return std::ranges::count(axes, axis) != 0; }

bool Form::lacks_row_axes() const { return !indexed && axes.size() < row_axes.size(); }

Axes axes_of(const Operand& operand) {
  const bool has_axis = names_axes(operand) && !operand.form->axes.empty();
  return has_axis ? Axes(operand.extent) | Axis::row : Axes(operand.extent);
}

Size width_of(const Operand& operand, std::int64_t k) {
  if (!varies_by_column(operand.extent)) return Size(1);
  if (const Form* form = operand.form.get()) {
    const Size width = form->width.value();
    return form->width_per_number ? width + *form->width_per_number * k : width;
  }
  if (operand.extent == Extent::per_group) return Size::cols() / group_columns;
  return operand.extent == Extent::per_winner ? Size(k) : Size::cols();
}

std::string shape_text(const Form& form) {
  std::vector<std::string> parts = form.axes;
  if (form.width) parts.push_back(form.width->text());
  return formatted("[{}]", join(parts, ", "));
}

}  // namespace rowjit::detail
