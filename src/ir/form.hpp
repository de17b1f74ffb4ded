// The shape of an operand, where its Extent does not say all.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "ir/axes.hpp"
#include "ir/size.hpp"
#include "rowjit/catalog.hpp"

namespace rowjit::detail {

// Stands for any number of axes.
constexpr std::string_view any_axes = "rows";

// The axes that one launch steps along: as many as a formula names, and otherwise usually two.
constexpr std::size_t usual_row_levels = 2;
constexpr std::size_t max_row_levels = 4;

// In a formula that names axes, each of its tensors with an axis has one. In any other operation,
// only those whose width is not cols, and a first one that needs more levels.
struct Form {
  std::vector<std::string> axes{};       // those before the row's own
  std::optional<std::size_t> indexed{};  // the one along which a table is read or written
  std::optional<Size> width{};
  bool is_zero_outside = false;  // the gradient of a table, at an index that wrote nothing

  // Those that the formula's rows lie along, from the outermost on. Empty if it names none.
  std::vector<std::string> row_axes{};

  // What the width gains with each step of the operation's compiled number.
  std::optional<Size> width_per_number{};

  // Of the first operand of an operation that names no axes.
  std::size_t row_levels = usual_row_levels;

  bool has(std::string_view axis) const;

  // Whether several rows share each of its elements.
  bool lacks_row_axes() const;
};

inline bool names_axes(const Operand& operand) {
  return operand.form != nullptr && !operand.form->row_axes.empty();
}

inline bool is_table(const Operand& operand) {
  return operand.form != nullptr && operand.form->indexed.has_value();
}

// An output that adds up the rows along the axes that it lacks.
inline bool is_summed(const Operand& operand) {
  return operand.role == Role::output && (!varies_by_row(operand.extent) ||
                                          (names_axes(operand) && operand.form->lacks_row_axes()));
}

// Those of the value that it gives or takes.
Axes axes_of(const Operand& operand);

// Of a row, in an operation whose compiled number is `k`. It is 1 for an operand with no columns.
Size width_of(const Operand& operand, std::int64_t k);

inline std::int64_t row_length(const Operand& operand, std::int64_t cols, std::int64_t k) {
  if (!varies_by_column(operand.extent)) return 1;
  const bool is_usual = operand.form == nullptr && operand.extent <= Extent::matrix;
  return is_usual ? cols : width_of(operand, k).at(cols);
}

// For an operation whose first operand this is.
inline std::size_t row_levels_of(const Operand& first) {
  if (first.form == nullptr) return usual_row_levels;
  const Form& form = *first.form;
  if (!names_axes(first)) return form.row_levels;
  const bool is_open = std::ranges::count(form.row_axes, any_axes) != 0;
  return std::clamp(form.row_axes.size() + (is_open ? 1 : 0), usual_row_levels, max_row_levels);
}

// As a formula declares it, such as "[tokens, heads, cols / 2]".
std::string shape_text(const Form& form);

}  // namespace rowjit::detail
