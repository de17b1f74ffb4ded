#include "runtime/launches.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "support/elements.hpp"

namespace rowjit::detail {

Launches::Launches(const Binding& binding, const KernelPlan& plan,
                   std::initializer_list<void*> extras, std::int64_t limit)
    : binding_(binding),
      plan_(plan),
      level_count_(row_levels_of(*binding.operands().front().operand)) {
  choose_levels();
  const auto axes = binding.axes();
  for (std::size_t axis = 0; axis < axes.size(); ++axis) cursors_[axis] = {1, 0};
  // Divisions are slow, and nearly every call fits in one grid.
  const bool fits = binding.rows() * plan.cluster <= limit;
  std::int64_t room = fits ? limit : limit / plan.cluster;
  for (std::size_t level = level_count_; level-- > 0;) {
    if (levels_[level] == no_axis) break;
    Cursor& cursor = cursors_[levels_[level]];
    cursor.step = std::min(axes[levels_[level]].size, room);
    if (!fits) room /= cursor.step;
  }

  rows_.cols = static_cast<std::uint32_t>(binding.cols());
  parameters_[0] = &rows_;
  const auto operands = binding.operands();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const BoundOperand& bound = operands[i];
    TableParameter& table = tensors_[i];
    const void* parameter = &table.tensor;
    if (bound.is_tensor()) {
      table.entries = bound.entries;
      table.entry_stride = bound.entry_stride;
      table.tensor.data = bound.data;
      for (std::size_t level = 0; level < level_count_; ++level) {
        table.tensor.strides[level] =
            levels_[level] == no_axis ? 0 : axes[levels_[level]].strides[i];
      }
      table.tensor.strides[level_count_] = bound.column_stride;
      if (is_table(*bound.operand)) parameter = &table;
    } else if (is_integer(bound.dtype)) {
      parameter = &bound.integer;
    } else {
      parameter = &bound.real;
    }
    // The driver only reads through these pointers.
    parameters_[i + 1] = const_cast<void*>(parameter);
  }
  auto last = parameters_.begin() + operands.size() + 1;
  if (plan.numbers_rows) *last++ = &numbers_;
  if (plan.in_slabs()) *last++ = &slabs_;
  std::ranges::remove_copy(extras, last, nullptr);
}

// The kernel takes the longest axes, which leaves the fewest launches. But those that sums keep
// must be its innermost, however short they are, and so must the one that its threads run along.
void Launches::choose_levels() {
  const auto axes = binding_.axes();
  const auto is_inner = [&](std::size_t axis) {
    return axes[axis].is_kept || axis == binding_.across_axis();
  };
  const auto priority = [&](std::size_t axis) {
    return std::tuple(is_inner(axis), axes[axis].size, axis);
  };
  const auto has_level = [&](std::size_t axis) {
    std::size_t before = 0;
    for (std::size_t other = 0; other < axes.size(); ++other)
      before += priority(other) > priority(axis) ? 1 : 0;
    return before < level_count_;
  };
  levels_.fill(no_axis);
  std::size_t free = level_count_;
  for (const bool goes_inside : {true, false}) {
    for (std::size_t axis = axes.size(); axis-- > 0;) {
      if (is_inner(axis) == goes_inside && (axes.size() <= level_count_ || has_level(axis)))
        levels_[--free] = axis;
    }
  }
}

bool Launches::next() {
  if (std::exchange(has_started_, true) && (rows_.count == binding_.rows() || !advance()))
    return false;
  rows_.count = binding_.rows() == 0 ? 0 : length_along(levels_[0]);
  for (std::size_t level = 1; level < level_count_; ++level) {
    rows_.inner[level - 1] = divisor_parameter(length_along(levels_[level]));
    rows_.count *= rows_.inner[level - 1].size;
  }
  if (plan_.numbers_rows) number_rows();
  blocks_ = (rows_.count + plan_.rows_per_block - 1) / plan_.rows_per_block * plan_.cluster;
  if (plan_.in_slabs() && rows_.count > 0) {
    panel_bytes_ = cut_into_slabs(binding_, plan_, rows_, tensors_, slabs_);
    blocks_ = slabs_.count * plan_.cluster;
  }
  return true;
}

bool Launches::advance() {
  for (std::size_t axis = binding_.axes().size(); axis-- > 0;) {
    Cursor& cursor = cursors_[axis];
    cursor.start += cursor.step;
    if (cursor.start < binding_.axes()[axis].size) {
      move_tensors();
      return true;
    }
    cursor.start = 0;
  }
  return false;
}

void Launches::move_tensors() {
  const auto operands = binding_.operands();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    std::int64_t offset = 0;
    for (std::size_t axis = 0; axis < binding_.axes().size(); ++axis) {
      offset += cursors_[axis].start * binding_.axes()[axis].strides[i];
    }
    tensors_[i].tensor.data = operands[i].data + offset * operands[i].element_bytes;
  }
}

void Launches::number_rows() {
  numbers_ = {};
  std::int64_t stride = 1;
  for (std::size_t axis = binding_.axes().size(); axis-- > 0;) {
    numbers_.first += cursors_[axis].start * stride;
    for (std::size_t level = 0; level < level_count_; ++level) {
      if (levels_[level] == axis) numbers_.strides[level] = stride;
    }
    stride *= binding_.axes()[axis].size;
  }
}

std::uint32_t Launches::length_along(std::size_t axis) const {
  if (axis == no_axis) return 1;
  const Cursor& cursor = cursors_[axis];
  return static_cast<std::uint32_t>(
      std::min(cursor.step, binding_.axes()[axis].size - cursor.start));
}

}  // namespace rowjit::detail
