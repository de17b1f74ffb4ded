// What decides the chances of a row's columns: a temperature, and three filters.
#pragma once

#include "rowjit/reductions.cuh"

namespace rowjit::device {

// A place in the row's order, which goes from the largest value down, and among equals by column.
struct Edge {
  float value;
  u32 column;

  static ROWJIT_DEVICE Edge before(Key key) { return {key.value(), ~key.low}; }
  static ROWJIT_DEVICE Edge after(Key key) { return {key.value(), ~key.low + 1}; }

  ROWJIT_DEVICE bool is_below(float other, u32 other_column) const {
    return (other > value) | ((other == value) & (other_column < column));
  }
};

// Turns logits into masses. Those are integers, so their sums have no order.
struct Scale {
  float rate;  // in powers of two

  ROWJIT_DEVICE float ratio(float value, float max) const {
    return ptx::exp2(times(value - max, rate));
  }

  // In units of 2^-23 of a span's maximum: adding 1 leaves those in a float's low bits.
  ROWJIT_DEVICE u32 in_span(float value, float max) const {
    return ptx::as_bits(ratio(value, max) + 1) - ptx::as_bits(1);
  }

  // In units of 2^-32 of the row's maximum: of one value, or of a span's mass.
  ROWJIT_DEVICE u64 in_row(float value, float max, u32 span_mass = 1 << 23) const {
    return to_integer(times(static_cast<float>(span_mass), ratio(value, max) * 0x1p9F));
  }
};

// Whatever they hold has a meaning, since they come from the device unchecked.
struct Filters {
  float temperature = 1;
  i64 top_k = 0;
  float top_p = 1;
  float min_p = 0;
  bool is_joint = false;  // top-p goes by the mass of the whole row, and not of what is left

  ROWJIT_DEVICE bool has_top_k(u32 cols) const { return top_k > 0 && top_k < cols; }
  ROWJIT_DEVICE bool has_top_p() const { return top_p < 1; }
  ROWJIT_DEVICE bool has_min_p() const { return min_p > 0; }
  ROWJIT_DEVICE bool is_greedy() const { return !(temperature > 0) || top_k == 1 || top_p <= 0; }

  // A rate of 0 or infinity would make NaN of -inf, or of the maximum itself.
  ROWJIT_DEVICE Scale scale() const {
    return {minimum(maximum(divide(log2_e, temperature), 0x1p-100F), largest_float)};
  }

  // Below all that min-p leaves.
  ROWJIT_DEVICE Edge floor_for(float max) const {
    if (!has_min_p()) return {-infinity(), 0};
    const float gap = divide(log2(minimum(min_p, 1.0F)), scale().rate);
    const float least = maximum(max + gap, -largest_float);
    return {least, least - max < gap ? 0 : ~0U};
  }

  // A column stays if less than this comes before it. The best one always does.
  ROWJIT_DEVICE u64 nucleus_of(u64 mass) const {
    if (!has_top_p()) return ~u64{0};
    const double share = static_cast<double>(mass) * top_p;
    const auto whole = static_cast<u64>(share);
    return whole + (static_cast<double>(whole) < share ? 1 : 0);
  }
};

}  // namespace rowjit::device
