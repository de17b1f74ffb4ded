// One matrix's part of a slab, in shared memory. It moves to and from there as lines: runs of
// elements that are neighbours in global memory. A line lies as far off a 16-byte boundary in both
// memories, so all but its ends move 16 bytes at a time, wherever it starts.
#pragma once

#include "rowjit/row.cuh"

namespace rowjit::device {

// The rows and columns that a block has at one time.
struct Bounds {
  RowIndex first;
  u32 outer;  // rows along each level
  u32 inner;
  u32 first_column;
  u32 columns;
};

// A panel has three axes: that of its lines, a middle one, and the outer level of rows.
// src/runtime/slabs.hpp has the host twin, and chooses these for each launch.
struct PanelShape {
  u32 offset;  // in bytes, into dynamic shared memory
  u32 outer_pitch;
  u32 middle_pitch;
  u32 joined_axes;      // after the first, along which a line goes straight on
  u32 lines_are_outer;  // threads share out the lines along that axis, and not along the middle one
  u32 lanes_log2;       // of the threads that share a line
};

// If `Across`, neighbouring rows are neighbours in memory, and otherwise neighbouring columns.
template <class Plan, class T, bool Across>
class Panel {
 public:
  static constexpr bool is_panel = true;
  using Element = Writable<T>::Type;

  ROWJIT_DEVICE Panel(const Bounds& bounds, const PanelShape& shape, const Strided<T>& matrix,
                      i64 step)
      : bounds_(bounds),
        shape_(shape),
        matrix_(matrix),
        step_(step),
        global_(matrix.row(bounds.first) + bounds.first_column * step),
        start_(shape.offset / sizeof(T) + reinterpret_cast<u64>(global_) / sizeof(T) % chunk) {}

  ROWJIT_DEVICE void start_fetch() const {
    for_each_chunk([](Element* shared, T* global, u32 begin, u32 end) {
      ptx::start_copy<16>(shared, global, begin * sizeof(T), end * sizeof(T));
    });
  }

  template <u32 Width, bool Loose>
  ROWJIT_DEVICE auto load(const Slot<Plan, Width, Loose>& at) const {
    if constexpr (has_vectors) return Packed<Element, Width>::load(place_of(at));
    auto packed = Packed<Element, Width>::load_piecewise(place_of(at), column_pitch());
    // Otherwise each element would keep a register to itself.
    if constexpr (Plan::vectors_per_thread * Width > 16) {
#pragma unroll
      for (u32& word : packed.bits.word) ptx::settle(word);
    }
    return packed;
  }

  // The panel must have all of the row.
  ROWJIT_DEVICE auto pick(RowIndex row, u32 column) const {
    return Packed<Element, 1>::load(place_of(row) + column * column_pitch());
  }

  template <u32 Width, bool Loose, class Values>
  ROWJIT_DEVICE void store(const Slot<Plan, Width, Loose>& at, const Values& values) const {
    const auto packed = Packed<T, Width>::pack(values);
    if constexpr (has_vectors) return packed.store(place_of(at));
    packed.store_piecewise(place_of(at), column_pitch());
  }

  // The whole block must call this, after a barrier.
  ROWJIT_DEVICE void write_back() const {
    for_each_chunk([](Element* shared, T* global, u32 begin, u32 end) {
      using Chunk = Packed<f32, 4>;
      if (end - begin == chunk)
        ptx::store_whole<4>(global, Chunk::load(reinterpret_cast<f32*>(shared)).bits.word);
    });
    write_ends();
  }

 private:
  static constexpr u32 chunk = 16 / sizeof(T);
  static constexpr u32 threads = Plan::threads_per_row * Plan::rows_per_block;
  static constexpr bool has_vectors = !Across && !Plan::piecewise;

  struct Axis {
    u32 count;
    i64 stride;
    u32 pitch;
  };

  struct Lines {
    u32 length;
    Axis shared_out;
    Axis in_turn;
  };

  static ROWJIT_DEVICE Element* memory() { return static_cast<Element*>(ptx::dynamic_shared()); }

  ROWJIT_DEVICE u32 column_pitch() const { return Across ? shape_.middle_pitch : 1; }

  ROWJIT_DEVICE Element* place_of(RowIndex row) const {
    const u32 outer = row.at[0] - bounds_.first.at[0];
    const u32 inner = row.at[1] - bounds_.first.at[1];
    return memory() +
           (start_ + outer * shape_.outer_pitch + inner * (Across ? 1 : shape_.middle_pitch));
  }

  template <u32 Width, bool Loose>
  ROWJIT_DEVICE Element* place_of(const Slot<Plan, Width, Loose>& at) const {
    const u32 first = Loose ? static_cast<u32>(at.column) - at.index - bounds_.first_column
                            : Seat<Plan>::thread_in_block() * Plan::vectors_per_thread * Width;
    return place_of(at.row) + first * column_pitch() + at.index * Width * column_pitch();
  }

  ROWJIT_DEVICE Lines lines() const {
    u32 length = Across ? bounds_.inner : bounds_.columns;
    Axis middle{Across ? bounds_.columns : bounds_.inner, Across ? step_ : matrix_.stride[1],
                shape_.middle_pitch};
    Axis outer{bounds_.outer, matrix_.stride[0], shape_.outer_pitch};
    const auto join = [&](Axis& axis) {
      length *= axis.count;
      axis = {1, 0, 0};
    };
    if (shape_.joined_axes > 0) join(middle);
    if (shape_.joined_axes > 1) join(outer);
    return shape_.lines_are_outer != 0 ? Lines{length, outer, middle}
                                       : Lines{length, middle, outer};
  }

  // Calls `visit(shared, global, begin, end)` for each aligned 16 bytes, with the elements there
  // that belong to a line. A thread's lines are all equally far off a boundary.
  template <class Visit>
  ROWJIT_DEVICE void for_each_chunk(Visit visit) const {
    if (shape_.joined_axes == 2) return for_each_chunk_of_one_line(visit);
    const Lines all = lines();
    const Axis& axis = all.shared_out;
    const u32 lanes = 1U << shape_.lanes_log2;
    const u32 teams = threads >> shape_.lanes_log2;
    const u32 team = ptx::thread_index() >> shape_.lanes_log2;
    if (all.length == 0 || team >= axis.count) return;
#pragma unroll 1
    for (u32 turn = 0; turn < all.in_turn.count; ++turn) {
      const u32 place = start_ + turn * all.in_turn.pitch + team * axis.pitch;
      const u32 excess = place % chunk;
      T* const line = global_ + (turn * all.in_turn.stride + team * axis.stride - excess);
      const u32 end = excess + all.length;
#pragma unroll 1
      for (u32 first = (ptx::thread_index() - team * lanes) * chunk; first < end;
           first += lanes * chunk) {
        Element* shared = memory() + (place - excess + first);
        T* global = line + first;
#pragma unroll 4
        for (u32 number = team; number < axis.count; number += teams) {
          visit(shared, global, first == 0 ? excess : 0, smaller(end - first, chunk));
          shared += teams * axis.pitch;
          global += teams * axis.stride;
        }
      }
    }
  }

  template <class Visit>
  ROWJIT_DEVICE void for_each_chunk_of_one_line(Visit visit) const {
    const u32 length = bounds_.outer * bounds_.inner * bounds_.columns;
    const u32 excess = start_ % chunk;
    const u32 end = length == 0 ? 0 : excess + length;
    u32 first = ptx::thread_index() * chunk;
    Element* shared = memory() + (start_ - excess + first);
    T* global = global_ - excess + first;
    const auto step = [&](u32 stop) {
      visit(shared, global, first == 0 ? excess : 0, stop);
      first += threads * chunk;
      shared += threads * chunk;
      global += threads * chunk;
    };
#pragma unroll 2
    while (first + chunk <= end) step(chunk);
    if (first < end) step(end - first);
  }

  // Neighbouring threads take the elements before a line's first boundary, and after its last.
  ROWJIT_DEVICE void write_ends() const {
    const Lines all = lines();
    const Axis& axis = all.shared_out;
    if ((start_ | all.length | axis.pitch | all.in_turn.pitch) % chunk == 0) return;
    const u32 lane = ptx::thread_index() % (2 * chunk);
#pragma unroll 1
    for (u32 turn = 0; turn < all.in_turn.count; ++turn) {
#pragma unroll 2
      for (u32 line = ptx::thread_index() / (2 * chunk); line < axis.count;
           line += threads / (2 * chunk)) {
        const u32 place = start_ + turn * all.in_turn.pitch + line * axis.pitch;
        const u32 head = (0 - place) % chunk;
        const u32 body = all.length < head ? 0 : (all.length - head) / chunk * chunk;
        const u32 element = lane < head ? lane : lane + body;
        if (element < all.length)
          global_[turn * all.in_turn.stride + line * axis.stride + element] =
              memory()[place + element];
      }
    }
  }

  const Bounds bounds_;
  const PanelShape& shape_;
  const Strided<T>& matrix_;
  const i64 step_;
  T* const global_;
  const u32 start_;  // in elements, into dynamic shared memory
};

}  // namespace rowjit::device
