// A value of a formula, with what the language knows of it beyond its node.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.hpp"
#include "lang/shapes.hpp"

namespace rowjit::detail {

// Sums over rows are known only after the last row, which limits what can be done with them.
enum class Summed {
  no,
  scalar,   // the value follows from such sums
  columns,  // the value is a matrix, and stands for the sums of its columns
};

struct Item {
  // A value of each group of `by` columns, in a row of `width`.
  struct Grouping {
    Size by;
    Size width;
  };

  Value value;
  Summed summed = Summed::no;

  // What sums of columns come to if there are no rows. Their terms are scaled and not they
  // themselves, so otherwise 0 / 0 would be 0.
  std::optional<Value> of_no_rows{};

  AxisSet row_axes = 0;

  // The rows that it spreads to where it meets them, from the longest on.
  std::vector<Grouping> groups{};

  bool is_elastic = false;  // only `col` makes it vary along the row, so it can have any width
  bool is_input = false;    // or a slice of one

  // From a table that is read at several indices, the value for each. The first is `value`.
  std::vector<Value> entries{};

  Axes axes() const {
    if (summed == Summed::no) return value.axes();
    return summed == Summed::scalar ? Axes() : Axis::column;
  }

  bool has_columns() const { return varies_by_column(value.axes()); }
};

}  // namespace rowjit::detail
