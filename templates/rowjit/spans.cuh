// A row of logits as spans of 256 columns, which a row's warps take in turn.
//
// A span's mass is a sum of integers, relative to the span's own maximum. So it has the same bits
// whichever lane has which column, and no exchange comes before it. A warp remembers the maxima of
// its spans, and goes back only to those that reach the values that it is asked about.
#pragma once

#include "rowjit/kept.cuh"
#include "rowjit/reductions.cuh"
#include "rowjit/twice_seen.cuh"

namespace rowjit::device {

constexpr u32 span_columns = 256;

// A place in the row's order, which goes from the largest value down, and among equals by column.
struct Edge {
  float value;
  u32 column;

  ROWJIT_DEVICE bool is_below(float other, u32 other_column) const {
    return other > value || (other == value && other_column < column);
  }
};

// How a temperature turns logits into masses.
struct Scale {
  float rate;  // in powers of two

  // A rate of 0 or infinity would make NaN of -inf, or of the maximum itself.
  static ROWJIT_DEVICE Scale of(float temperature) {
    return {minimum(maximum(divide(log2_e, temperature), 0x1p-100F), largest_float)};
  }

  ROWJIT_DEVICE float ratio(float value, float max) const {
    return ptx::exp2(times(value - max, rate));
  }

  // In units of 2^-23 of the span's maximum: adding 1 leaves those in a float's low bits.
  ROWJIT_DEVICE u32 in_span(float value, float max) const {
    return ptx::as_bits(ratio(value, max) + 1) - ptx::as_bits(1);
  }

  // From those to units of 2^-40 of the row's maximum.
  ROWJIT_DEVICE u64 in_row(u32 mass, float span_max, float row_max) const {
    return to_integer(times(static_cast<float>(mass), ratio(span_max, row_max) * 0x1p17F));
  }
};

// `values(slot)` gives the row at any columns. The row must not be shifted. A warp's summaries lie
// in dynamic shared memory, from `Offset` bytes on.
template <class Plan, u32 Offset, class Values>
class Spans {
 public:
  static constexpr u32 per_lane = span_columns / warp_size;
  static constexpr u32 count = (Plan::cols - 1) / span_columns + 1;

  struct Summary {
    float max;
    u32 mass;
  };

  // One lane's part of a span. Past the end of the row it has -inf.
  struct Share {
    u32 turn;
    bool is_repeat;  // it only fills up a batch
    Vec<float, per_lane> values;

    ROWJIT_DEVICE u32 column(u32 i) const { return column_of(turn, i / width) + i % width; }
    ROWJIT_DEVICE bool is_above(Edge edge, u32 i) const {
      return edge.is_below(values.element[i], column(i));
    }
  };

  ROWJIT_DEVICE Spans(const Row<Plan>& row, Values values) : row_(row.index()), values_(values) {}

  static ROWJIT_DEVICE u32 lane() { return ptx::thread_index() % warp_size; }

  // Of the span that this warp takes in that turn.
  static ROWJIT_DEVICE u32 number_of(u32 turn) {
    return turn * warps * Plan::cluster + Seat<Plan>::thread() / warp_size;
  }

  ROWJIT_DEVICE Summary& operator[](u32 turn) const {
    return Kept<Plan, Summary, 0, Offset>{}[turn * warps + ptx::thread_index() / warp_size];
  }

  // Each span has one lane that looks after it. That lane calls `wants(turn)`. If so, the whole
  // warp calls `visit(share)`, and then that lane `finish(turn)`.
  template <class Wants, class Visit, class Finish>
  ROWJIT_DEVICE void sweep(Wants wants, Visit visit, Finish finish) const {
#pragma unroll 1
    for (u32 first = 0; first < turns; first += warp_size) {
      const u32 own = first + lane();
      const bool is_wanted = number_of(own) < count && wants(own);
#pragma unroll 1
      for (u32 left = ptx::ballot(is_wanted); left != 0;) visit_batch(first, left, visit);
      if (is_wanted) finish(own);
    }
  }

  static ROWJIT_DEVICE bool looks_after(u32 turn) { return turn % warp_size == lane(); }

  // A span again, but with neighbouring columns in each lane, from `first` on.
  ROWJIT_DEVICE Vec<float, per_lane> neighbours(u32 first) const {
    return gathered([&](u32 vector) { return first + vector * width; },
                    [&](u32 /*vector*/, u32 column) { return slot_at(column); });
  }

 private:
  static constexpr u32 width = Plan::vector_width;
  static constexpr u32 vectors = per_lane / width;
  static constexpr u32 warps = Plan::threads_per_row / warp_size;
  static constexpr u32 turns = (count - 1) / (warps * Plan::cluster) + 1;
  static constexpr u32 batch = smaller((Plan::vectors_per_thread - 1) / vectors + 1, turns);

  static ROWJIT_DEVICE u32 column_of(u32 turn, u32 vector) {
    return number_of(turn) * span_columns + (vector * warp_size + lane()) * width;
  }

  static ROWJIT_DEVICE bool is_inside(u32 column) {
    return Plan::cols % span_columns == 0 || column < Plan::cols;
  }

  ROWJIT_DEVICE PickedSlot<Plan, width> slot_at(u32 column) const {
    return {{row_, is_inside(column) ? column : 0, 0}};
  }

  template <class ColumnOf, class SlotOf>
  ROWJIT_DEVICE Vec<float, per_lane> gathered(ColumnOf column_at, SlotOf slot_of) const {
    Vec<float, per_lane> all;
#pragma unroll
    for (u32 vector = 0; vector < vectors; ++vector) {
      const u32 column = column_at(vector);
      const auto some = where(is_inside(column), values_(slot_of(vector, column)), -infinity());
#pragma unroll
      for (u32 i = 0; i < width; ++i) all.element[vector * width + i] = some.element[i];
    }
    return all;
  }

  // Takes the first few of the turns that are `left`, a bit for each.
  template <class Visit>
  ROWJIT_DEVICE void visit_batch(u32 first, u32& left, Visit visit) const {
    Share shares[batch];
#pragma unroll
    for (u32 i = 0; i < batch; ++i, left &= left - 1) {
      shares[i].is_repeat = i > 0 && left == 0;
      shares[i].turn = shares[i].is_repeat ? shares[0].turn : first + ptx::lowest_bit(left);
    }
    typename TwiceSeenSlot<Plan, width>::Memory memories[batch][vectors];
    const auto read = [&](u32 i, bool is_again) {
      return gathered(
          [&](u32 vector) { return column_of(shares[i].turn, vector); },
          [&](u32 vector, u32 column) {
            return TwiceSeenSlot<Plan, width>{slot_at(column), memories[i][vector], is_again};
          });
    };
#pragma unroll
    for (u32 i = 0; i < batch; ++i) read(i, false);
    Tile<Plan>::loaded();
#pragma unroll
    for (u32 i = 0; i < batch; ++i) {
      shares[i].values = read(i, true);
      visit(shares[i]);
    }
  }

  const RowIndex row_;
  Values values_;
};

}  // namespace rowjit::device
