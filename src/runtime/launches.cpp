#include "runtime/launches.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "support/elements.hpp"

namespace rowjit::detail {

// Division by an invariant integer, after Granlund and Montgomery. Exact for dividends below 2^31.
RowsParameter rows_parameter(std::uint32_t outer_count, std::uint32_t inner_count) {
  const auto shift = static_cast<std::uint32_t>(std::bit_width(inner_count - 1));
  const std::uint64_t excess = (std::uint64_t{1} << shift) - inner_count;
  const auto multiplier = static_cast<std::uint32_t>((excess << 32) / inner_count + 1);
  return {outer_count * inner_count, inner_count, multiplier, shift};
}

Launches::Launches(const Binding& binding, const Plan& plan, SumsParameter* sums,
                   std::int64_t limit)
    : binding_(binding), plan_(plan) {
  // The kernel takes the two longest axes, which leaves the fewest launches.
  const auto axes = binding.axes();
  const auto size = [&](std::size_t axis) { return axis == no_axis ? 0 : axes[axis].size; };
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    cursors_[axis] = {1, 0};
    // Heads with sums of their own must be the inner axis, however few they are.
    const bool is_heads = binding.heads() > 1 && axis + 1 == axes.size();
    if (!is_heads && size(axis) < std::min(size(outer_), size(inner_))) continue;
    if (size(inner_) > size(outer_)) outer_ = inner_;
    inner_ = axis;
  }
  // Divisions are slow, and nearly every call fits in one grid.
  const bool fits = binding.rows() * plan.cluster <= limit;
  std::int64_t room = fits ? limit : limit / plan.cluster;
  for (const std::size_t axis : {inner_, outer_}) {
    if (axis == no_axis) continue;
    cursors_[axis].step = std::min(size(axis), room);
    if (!fits) room /= cursors_[axis].step;
  }

  static constexpr RowAxis single_row{};
  const auto& outer_strides = (outer_ == no_axis ? single_row : axes[outer_]).strides;
  const auto& inner_strides = (inner_ == no_axis ? single_row : axes[inner_]).strides;
  parameters_[0] = &rows_;
  const auto operands = binding.operands();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const BoundOperand& bound = operands[i];
    const void* parameter = &tensors_[i];
    if (bound.is_tensor()) {
      tensors_[i] = {bound.data, outer_strides[i], inner_strides[i]};
    } else if (is_integer(bound.dtype)) {
      parameter = &bound.integer;
    } else {
      parameter = &bound.real;
    }
    // The driver only reads through these pointers.
    parameters_[i + 1] = const_cast<void*>(parameter);
  }
  parameters_[operands.size() + 1] = sums;
}

bool Launches::next() {
  if (std::exchange(has_started_, true) && (rows_.count == binding_.rows() || !advance()))
    return false;
  rows_ = rows_parameter(binding_.rows() == 0 ? 0 : length_along(outer_), length_along(inner_));
  blocks_ = (rows_.count + plan_.rows_per_block - 1) / plan_.rows_per_block * plan_.cluster;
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
    tensors_[i].data = operands[i].data + offset * operands[i].element_bytes;
  }
}

std::uint32_t Launches::length_along(std::size_t axis) const {
  if (axis == no_axis) return 1;
  const Cursor& cursor = cursors_[axis];
  return static_cast<std::uint32_t>(
      std::min(cursor.step, binding_.axes()[axis].size - cursor.start));
}

}  // namespace rowjit::detail
