// Turns a call into kernel parameters. It takes one launch, unless its rows lie along more axes
// than the kernel has levels, or are too many for a grid.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include "call/binding.hpp"
#include "plan/planner.hpp"
#include "runtime/parameters.hpp"
#include "runtime/slabs.hpp"

namespace rowjit::detail {

// Steps through the launches of a call: while (launches.next()) launch(...).
class Launches {
 public:
  static constexpr std::int64_t max_grid = 0x7fffffff;

  // A launch has at most `limit` rows and `limit` blocks.
  // Those of `extras` that are not null become the last parameters.
  Launches(const Binding& binding, const KernelPlan& plan, std::initializer_list<void*> extras,
           std::int64_t limit = max_grid);
  Launches(const Launches&) = delete;
  Launches& operator=(const Launches&) = delete;

  bool next();

  // A call with no rows has one launch, of no blocks.
  std::uint32_t rows() const { return rows_.count; }
  std::uint32_t blocks() const { return blocks_; }
  std::uint32_t panel_bytes() const { return panel_bytes_; }
  void** parameters() { return parameters_.data(); }

 private:
  // How far one launch reaches along an axis, and where the present one starts.
  struct Cursor {
    std::int64_t step;
    std::int64_t start;
  };

  static constexpr std::size_t no_axis = Dims::max_rank;

  void choose_levels();
  bool advance();
  void move_tensors();
  void number_rows();
  std::uint32_t length_along(std::size_t axis) const;

  const Binding& binding_;
  const KernelPlan& plan_;
  const std::size_t level_count_;
  std::array<std::size_t, max_row_levels> levels_;  // the axis of each, from the outermost on
  std::array<Cursor, Dims::max_rank> cursors_;
  bool has_started_ = false;

  std::uint32_t blocks_ = 0;
  std::uint32_t panel_bytes_ = 0;
  RowsParameter rows_{};
  SlabsParameter slabs_;
  RowNumbersParameter numbers_;
  std::array<TableParameter, max_operands> tensors_;
  std::array<void*, max_operands + 5> parameters_;
};

}  // namespace rowjit::detail
