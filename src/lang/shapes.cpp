#include "lang/shapes.hpp"

#include <algorithm>
#include <bit>

namespace rowjit::detail {
namespace {

std::vector<std::string> row_axes_in(const Form& form) {
  std::vector<std::string> axes = form.axes;
  if (form.indexed) axes.erase(axes.begin() + static_cast<std::ptrdiff_t>(*form.indexed));
  return axes;
}

}  // namespace

RowAxes::RowAxes(const Syntax& syntax) {
  bool names_any = false;
  std::vector<std::vector<std::string>> required;
  for (const Statement& statement : syntax) {
    if (!statement.shape) continue;
    const Form& form = statement.shape->form;
    names_any |= form.axes.size() > (form.has(any_axes) ? 1U : 0U);
    if (statement.role == Role::input && !statement.is_optional())
      required.push_back(row_axes_in(form));
  }
  if (!names_any) return;
  // The input that has the most axes gives them their order.
  std::ranges::stable_sort(required, std::greater(), [](const auto& axes) { return axes.size(); });
  for (const auto& axes : required) {
    for (const std::string& axis : axes) {
      if (std::ranges::count(names_, axis) == 0) names_.push_back(axis);
    }
  }
  for (const Statement& statement : syntax) {
    if (!statement.shape) continue;
    for (const std::string& axis : row_axes_in(statement.shape->form)) {
      if (std::ranges::count(names_, axis) != 0) continue;
      fault_at(statement.place,
               "{} has the axis {}, so an input that is not optional must have it too",
               statement.name, axis);
    }
    if (names_.empty())
      fault_at(statement.place, "a formula needs an input with an axis that has no index");
    if (names_.size() >= Dims::max_rank)
      fault_at(statement.place, "a formula's rows may lie along at most {} axes",
               Dims::max_rank - 1);
  }
}

AxisSet RowAxes::of(const Form& form) const {
  AxisSet axes = 0;
  for (const std::string& axis : row_axes_in(form))
    axes |= 1U << (std::ranges::find(names_, axis) - names_.begin());
  return axes & all();
}

const std::string& RowAxes::first_outside(AxisSet axes) const {
  return names_.at(std::countr_one(axes));
}

Form RowAxes::whole(std::optional<Size> width) const {
  return {.axes = names_.empty() ? std::vector{std::string(any_axes)} : names_, .width = width};
}

Operand RowAxes::shaped(Operand operand, Form form) const {
  form.row_axes = names_;
  const bool is_shared = form.axes.empty() || form.lacks_row_axes();
  operand.extent = !form.width ? (form.axes.empty() ? Extent::scalar : Extent::per_row)
                   : is_shared ? Extent::per_column
                               : Extent::matrix;
  const bool is_usual = names_.empty() && form.width.value_or(Size::cols()) == Size::cols();
  if (is_usual || operand.extent == Extent::scalar) return operand;
  operand.shape = shape_text(form);
  operand.form = std::make_shared<const Form>(std::move(form));
  return operand;
}

}  // namespace rowjit::detail
