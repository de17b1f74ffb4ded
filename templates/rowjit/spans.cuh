// A row of logits as spans of 256 columns, which a row's warps take in turn.
//
// A span's mass is a sum of integers, relative to the span's own maximum. So it has the same bits
// whichever lane has which column, and no exchange comes before it. A block remembers the maxima of
// its spans, and goes back only to those that reach the values that it is asked about.
#pragma once

#include "rowjit/filters.cuh"
#include "rowjit/kept.cuh"
#include "rowjit/twice_seen.cuh"

namespace rowjit::device {

constexpr u32 span_columns = 256;

// `values(slot)` gives the row at any columns. The row must not be shifted. A block counts its own
// spans from 0, and their summaries lie in dynamic shared memory, from `Offset` bytes on.
template <class Plan, u32 Offset, class Values>
class Spans {
 public:
  static constexpr u32 per_lane = span_columns / warp_size;
  static constexpr u32 count = (Plan::cols - 1) / span_columns + 1;
  static constexpr u32 in_block = (count - 1) / Plan::cluster + 1;

  // src/plan/shared_memory.cpp counts on its size.
  struct Summary {
    float max;
    u32 mass;
    u32 running_mass;  // above the floor of the last race that it was in
  };

  // One lane's part of a span. Past the end of the row it has -inf.
  struct Share {
    u32 span;
    bool is_repeat;  // it only fills up a batch
    Vec<float, per_lane> values;

    ROWJIT_DEVICE u32 column(u32 i) const { return column_of(span, 0) + distance_of(i); }

    ROWJIT_DEVICE bool is_above(Edge edge, u32 i) const {
      const auto ties = static_cast<i32>(smaller(edge.column, Plan::cols) - column(0));
      const float value = values.element[i];
      return (value > edge.value) | ((value == edge.value) & (i32(distance_of(i)) < ties));
    }
  };

  ROWJIT_DEVICE Spans(const Row<Plan>& row, Values values) : row_(row.index()), values_(values) {}

  static ROWJIT_DEVICE u32 lane() { return ptx::thread_index() % warp_size; }

  // In the row. Neighbours go to different blocks, since likely tokens tend to be neighbours.
  static ROWJIT_DEVICE u32 number_of(u32 span) {
    return span * Plan::cluster + ptx::block_index() % Plan::cluster;
  }

  static ROWJIT_DEVICE bool exists(u32 span) { return number_of(span) < count; }

  ROWJIT_DEVICE Summary& operator[](u32 span) const {
    return Kept<Plan, Summary, 0, Offset>{}[span];
  }

  // Whether any of its columns may lie above the edge.
  ROWJIT_DEVICE bool reaches(u32 span, Edge edge) const {
    return edge.is_below((*this)[span].max, number_of(span) * span_columns);
  }

  // One lane calls `wants(span)` for each span. If so, its whole warp calls `visit(share)`.
  // At most `InFlight` of them load together.
  template <u32 InFlight = warp_size, class Wants, class Visit>
  ROWJIT_DEVICE void sweep(Wants wants, Visit visit) const {
#pragma unroll 1
    for (u32 done = 0; done < in_block; done += warp_size * warps) {
      const u32 first = done + ptx::thread_index() / warp_size;
      const u32 own = first + lane() * warps;
#pragma unroll 1
      for (u32 left = ptx::ballot(exists(own) && wants(own)); left != 0;)
        visit_batch<smaller(InFlight, most_in_flight)>(first, left, visit);
    }
  }

  // A span again, but with neighbouring columns in each lane, from `first` on.
  ROWJIT_DEVICE Vec<float, per_lane> neighbours(u32 first) const {
    return gathered([&](u32 vector) { return first + vector * width; },
                    [&](u32 /*vector*/, u32 column) { return slot_at(column); });
  }

 private:
  static constexpr u32 width = Plan::vector_width;
  static constexpr u32 vectors = per_lane / width;
  static constexpr u32 warps = Plan::threads_per_row / warp_size;
  static constexpr u32 turns = (in_block - 1) / warps + 1;
  static constexpr u32 most_in_flight =
      smaller((Plan::vectors_per_thread - 1) / vectors + 1, turns);

  // From a lane's first column in a span to another of its own.
  static ROWJIT_DEVICE constexpr u32 distance_of(u32 i) {
    return i / width * warp_size * width + i % width;
  }

  static ROWJIT_DEVICE u32 column_of(u32 span, u32 vector) {
    return number_of(span) * span_columns + (vector * warp_size + lane()) * width;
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

  // Takes the first few of the warp's spans that are `left`, a bit for each.
  template <u32 Batch, class Visit>
  ROWJIT_DEVICE void visit_batch(u32 first, u32& left, Visit visit) const {
    Share shares[Batch];
#pragma unroll
    for (u32 i = 0; i < Batch; ++i, left &= left - 1) {
      shares[i].is_repeat = i > 0 && left == 0;
      shares[i].span = shares[i].is_repeat ? shares[0].span : first + ptx::lowest_bit(left) * warps;
    }
    typename TwiceSeenSlot<Plan, width>::Memory memories[Batch][vectors];
    const auto read = [&](u32 i, bool is_again) {
      return gathered(
          [&](u32 vector) { return column_of(shares[i].span, vector); },
          [&](u32 vector, u32 column) {
            return TwiceSeenSlot<Plan, width>{slot_at(column), memories[i][vector], is_again};
          });
    };
#pragma unroll
    for (u32 i = 0; i < Batch; ++i) read(i, false);
    Tile<Plan>::loaded();
#pragma unroll
    for (u32 i = 0; i < Batch; ++i) {
      shares[i].values = read(i, true);
      visit(shares[i]);
    }
  }

  const RowIndex row_;
  Values values_;
};

}  // namespace rowjit::device
