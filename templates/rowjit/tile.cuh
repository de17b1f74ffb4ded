// A tile is the part of a row that its threads hold at one time: Plan::vectors_per_thread vectors
// each, dealt out in turn so that every access of a warp is contiguous.
//
// A row that starts or ends off a vector boundary has a body of whole, aligned vectors, and a few
// loose elements before and after it. Those go to the first tile, one to a thread.
//
// In a slab, a thread's vectors are neighbours, and the loose elements stand for one more vector.
#pragma once

#include "rowjit/operands.cuh"

namespace rowjit::device {

// What a plan need not state.
struct PlainPlan {
  // Unless this is 0, a launch gives the length of the rows: from this up to `cols`.
  static constexpr u32 least_cols = 0;
  // Rows may start or end off a vector boundary.
  static constexpr bool shifted = false;
  // Or vectors go by column, wherever a row starts, and move an element at a time.
  static constexpr bool piecewise = false;
  // Elements at either end of a shifted row that are always loose. They leave room for the body's
  // per-column inputs to be read from the boundaries around them.
  static constexpr u32 margin = 0;
  // A block takes row after row.
  static constexpr bool persistent = false;
  // Those of a turn then belong to one head, and not to several in turn.
  static constexpr bool has_one_head = false;
  // Where its warps wait for each other although no result needs that. It keeps them in step.
  static constexpr bool meets_in_exchange = false;
  static constexpr bool meets_after_row = false;
  // A thread's work on so many vectors lies between two scheduling fences.
  static constexpr u32 fenced_vectors = 4;
  // Of a streamed row, that wait in shared memory for the next pass.
  static constexpr u32 stashed_tiles = 0;
  // As slab.cuh tells. A block's threads then take so many sets of rows in turn, at most.
  static constexpr bool in_slabs = false;
  static constexpr u32 rounds = 1;
  // As spread.cuh tells.
  static constexpr bool spread = false;
};

// Sizes that follow from a plan.
template <class Plan>
struct Layout {
  static constexpr u32 width = Plan::vector_width;
  static constexpr u32 threads = Plan::threads_per_row * Plan::cluster;
  static constexpr u32 tile_vectors = threads * Plan::vectors_per_thread;

  // From one of a thread's vectors to the next, and from its first to that of the next thread.
  static constexpr u32 step = Plan::in_slabs ? 1 : threads;
  static constexpr u32 thread_step = Plan::in_slabs ? Plan::vectors_per_thread : 1;

  static constexpr bool is_ranged = Plan::least_cols != 0;
  static constexpr u32 least_cols = is_ranged ? Plan::least_cols : Plan::cols;

  // The body's length in vectors depends on where the row starts, and lies between these two.
  static constexpr u32 most_vectors = Plan::cols / width;
  static constexpr u32 longest_ends = Plan::shifted ? width - 1 + 2 * Plan::margin : 0;
  static constexpr u32 least_vectors =
      least_cols < longest_ends ? 0 : (least_cols - longest_ends) / width;

  static constexpr u32 most_loose = !is_ranged ? Plan::cols - least_vectors * width
                                    : Plan::shifted || Plan::piecewise ? longest_ends + width - 1
                                                                       : 0;
  static constexpr u32 loose_per_thread = (most_loose + step - 1) / step;

  static ROWJIT_DEVICE constexpr u32 tiles_for(u32 cols) {
    if (Plan::in_slabs) return (cols - 1) / width / tile_vectors + 1;
    return cols < width ? 1 : (cols / width - 1) / tile_vectors + 1;
  }
  static constexpr u32 tiles = tiles_for(Plan::cols);

  // Of what is `Cols` long in the longest rows, if the launch's have `launched` columns.
  template <u32 Cols = Plan::cols>
  static ROWJIT_DEVICE u32 length(u32 launched) {
    return is_ranged && Cols == Plan::cols ? launched : Cols;
  }
};

// `Width` neighbouring columns of one row that one thread works on.
template <class Plan, u32 Width, bool Loose = false>
struct Slot {
  RowIndex row;
  i64 column;
  u32 index;  // among the thread's vectors, or among its loose elements

  template <class T>
  ROWJIT_DEVICE Packed<T, Width> load_plainly(const Strided<const T>& operand) const {
    const T* source = operand.row(row) + column;
    if constexpr (Plan::piecewise) return Packed<T, Width>::load_piecewise(source);
    return Packed<T, Width>::load(source);
  }

  template <class T>
  ROWJIT_DEVICE Packed<T, Width> load_plainly(const StridedMatrix<const T>& matrix) const {
    return Packed<T, Width>::load_piecewise(matrix.row(row) + column * matrix.step, matrix.step);
  }

  // A shifted row's vectors are aligned in the matrices, and so not in what all rows share.
  template <class T>
  ROWJIT_DEVICE auto load(const PerColumn<const T>& values) const {
    const T* source = values.row(row) + column;
    if constexpr (Plan::margin > 0 && Width > 1 && sizeof(T) > 1) {
      return Packed<T, Width>::load_unchanging_around(source).unpack();
    } else {
      constexpr bool is_aligned = !Plan::shifted && !Plan::piecewise;
      return Packed<T, Width>::template load_unchanging<is_aligned>(source).unpack();
    }
  }

  // If `is_needed` is false for all of these columns, it reads nothing.
  template <AnyPart P, class Needed = bool>
  ROWJIT_DEVICE auto load(const P& part, Needed is_needed = true) const {
    return P::values_of(part.template fetch<Width, true>(column, is_needed));
  }

  ROWJIT_DEVICE Columns<Width> columns(i64 start = 0) const { return {start + column}; }

  // The same value in each column.
  template <class T>
  ROWJIT_DEVICE auto spread(T value) const {
    return map([&](i64 /*column*/) { return value; }, columns());
  }

  template <class T, class Values>
  ROWJIT_DEVICE void store(const Matrix<T>& matrix, const Values& values) const {
    const auto packed = Packed<T, Width>::pack(values);
    if constexpr (Plan::piecewise) {
      packed.store_piecewise(matrix.row(row) + column);
    } else if constexpr (Plan::vectors_per_thread < 8) {
      // NVVM may split the last plain store into words. That hardly counts among many, and plain
      // ones are scheduled better.
      packed.store_global(matrix.row(row) + column);
    } else {
      packed.store(matrix.row(row) + column);
    }
  }

  template <class T, class Values>
  ROWJIT_DEVICE void store(const StridedMatrix<T>& matrix, const Values& values) const {
    Packed<T, Width>::pack(values).store_piecewise(matrix.row(row) + column * matrix.step,
                                                   matrix.step);
  }

  template <class P, class Values>
  requires AnyPart<P> || AnyPanel<P> ROWJIT_DEVICE void store(P&& part,
                                                              const Values& values) const {
    part.store(*this, values);
  }
};

template <class Plan>
using VectorSlot = Slot<Plan, Plan::vector_width>;

// One whose per-column inputs are known to be aligned, though the plan does not say so.
template <class Plan>
struct AlignedSlot : VectorSlot<Plan> {
  using VectorSlot<Plan>::load;

  template <class T>
  ROWJIT_DEVICE auto load(const PerColumn<const T>& values) const {
    const T* source = values.row(this->row) + this->column;
    return Packed<T, Plan::vector_width>::template load_unchanging<true>(source).unpack();
  }
};

template <class Plan>
using LooseSlot = Slot<Plan, 1, true>;

// Any thread's look at any columns, which it loads there and then. That may come before the first
// fence, so it cannot take any memory to be unchanging.
template <class Plan, u32 Width = 1>
struct PickedSlot : Slot<Plan, Width> {
  template <class T>
  ROWJIT_DEVICE auto load(const Strided<const T>& operand) const {
    return this->load_plainly(operand).unpack();
  }

  template <class T>
  ROWJIT_DEVICE auto load(const StridedMatrix<const T>& matrix) const {
    return this->load_plainly(matrix).unpack();
  }

  template <class T>
  ROWJIT_DEVICE auto load(const PerColumn<const T>& values) const {
    if constexpr (!Plan::shifted) return this->load_plainly(values).unpack();
    return Packed<T, Width>::load_piecewise(values.row(this->row) + this->column).unpack();
  }

  template <AnyPart P, class Needed = bool>
  ROWJIT_DEVICE auto load(const P& part, Needed is_needed = true) const {
    return P::values_of(part.template fetch<Width, false>(this->column, is_needed));
  }

  template <AnyPanel P>
  ROWJIT_DEVICE auto load(const P& panel) const {
    return panel.pick(this->row, static_cast<u32>(this->column)).unpack();
  }
};

// The disguise makes the next pass unpack anew. Without it, the compiler would keep this pass's
// floats for that one, in twice the registers. After the last pass it is dead code. A few floats
// are better kept.
template <class Plan, class Vector>
ROWJIT_DEVICE void disguise(Vector& packed) {
  if constexpr (Plan::vectors_per_thread * Plan::vector_width > 16) {
#pragma unroll
    for (u32& word : packed.bits.word) word = ptx::disguise(word);
  }
}

// One thread's share of a tile of one operand. It stays packed, to take as few registers as it can.
template <class Plan, class T>
struct Registers {
  Packed<T, Plan::vector_width> vectors[Plan::vectors_per_thread];
  Packed<T, 1> loose[Layout<Plan>::loose_per_thread + 1];

  ROWJIT_DEVICE auto& packed(const VectorSlot<Plan>& at) { return vectors[at.index]; }
  ROWJIT_DEVICE auto& packed(const LooseSlot<Plan>& at) { return loose[at.index]; }

  template <class At>
  ROWJIT_DEVICE auto operator[](const At& at) {
    const auto values = packed(at).unpack();
    disguise<Plan>(packed(at));
    return values;
  }
};

// Which of a row's columns have to be read.
struct Reach {
  bool is_skipped = false;  // none
  bool is_limited = false;  // those before `end`
  u32 end = 0;

  ROWJIT_DEVICE bool has(i64 column) const { return !is_limited || static_cast<u32>(column) < end; }
};

template <class Plan>
struct Tile {
  using Sizes = Layout<Plan>;

  RowIndex row;
  u32 thread;  // among the row's threads, across the cluster
  u32 head;    // loose elements before the body
  u32 number;  // of this tile within the row
  u32 cols;
  Reach reach{};

  ROWJIT_DEVICE u32 body_vectors() const { return (cols - Plan::margin - head) / Sizes::width; }
  ROWJIT_DEVICE u32 first_vector() const {
    return number * Sizes::tile_vectors + thread * Sizes::thread_step;
  }

  ROWJIT_DEVICE u32 loose_count() const { return cols - body_vectors() * Sizes::width; }

  ROWJIT_DEVICE bool has_loose() const {
    return Plan::in_slabs ? body_vectors() - first_vector() < Plan::vectors_per_thread
                          : number == 0;
  }

  ROWJIT_DEVICE u32 loose_column(u32 loose) const {
    return loose < head ? loose : loose + body_vectors() * Sizes::width;
  }

  // Calls `visit(slot)` for each slot of this thread that lies within the row.
  template <bool Fenced = true, class At = VectorSlot<Plan>, class Visit>
  ROWJIT_DEVICE void for_each(Visit visit) const {
    // In a slab, whole warps may have spare rows. Only sums need them.
    if (Plan::in_slabs && !Plan::persistent && reach.is_skipped) return;
    const i64 first_column = head + i64{first_vector()} * Sizes::width;
#pragma unroll
    for (u32 i = 0; i < Plan::vectors_per_thread; ++i) {
      if (Fenced && i > 0 && i % Plan::fenced_vectors == 0) ptx::scheduling_fence();
      if (is_inside(i) || first_vector() + i * Sizes::step < body_vectors()) {
        visit(At{VectorSlot<Plan>{row, first_column + i64{i} * Sizes::step * Sizes::width, i}});
      }
    }
    for_each_loose(visit);
  }

  // The same for a piecewise plan. Its per-column inputs are mostly aligned, but a test at each
  // load would keep the loads from going out together.
  template <class Visit, class... Types>
  ROWJIT_DEVICE void for_each_with(Visit visit, const PerColumn<const Types>&... inputs) const {
    // For all rows alike, so that a warp stays together.
    if ((inputs.has_aligned_rows(Sizes::width) && ...))
      return for_each<true, AlignedSlot<Plan>>(visit);
    for_each(visit);
  }

  template <class Visit>
  ROWJIT_DEVICE void for_each_loose(Visit visit) const {
    if constexpr (Sizes::loose_per_thread > 0) {
#pragma unroll
      for (u32 i = 0; i < Sizes::loose_per_thread; ++i) {
        const u32 loose = Plan::in_slabs ? i : thread + i * Sizes::threads;
        if (has_loose() && loose < loose_count()) {
          visit(LooseSlot<Plan>{row, loose_column(loose), i});
        }
      }
    }
  }

  // Issues all of this thread's loads together. Call `loaded` after the last.
  template <class T>
  ROWJIT_DEVICE Registers<Plan, T> load(const Matrix<const T>& matrix) const {
    return gather<T>([&](auto at) { return at.load_plainly(matrix); }, reach);
  }

  template <class T>
  ROWJIT_DEVICE Registers<Plan, T> load(const StridedMatrix<const T>& matrix) const {
    return gather<T>([&](auto at) { return at.load_plainly(matrix); }, reach);
  }

  // The rows must not be shifted.
  template <class T>
  ROWJIT_DEVICE Registers<Plan, T> load(const PerColumn<const T>& values) const {
    return gather<T>([&](auto at) { return at.load_plainly(values); });
  }

  // The same for a part, but only the vectors that have a column where `is_needed(slot)` holds.
  template <AnyPart P, class... Needed>
  ROWJIT_DEVICE auto load(const P& part, Needed... is_needed) const {
    return part.load(*this, is_needed...);
  }

  template <AnyPanel P>
  ROWJIT_DEVICE auto load(const P& panel) const {
    return gather<typename P::Element>([&](auto at) { return panel.load(at); }, reach);
  }

  // To save registers, ptxas would sink each load to its use, at up to a third of the bandwidth.
  static ROWJIT_DEVICE void loaded() { ptx::scheduling_fence(); }

  // What `fetch(slot)` gives for each slot, or else zeros.
  template <class T, class Fetch>
  ROWJIT_DEVICE Registers<Plan, T> gather(Fetch fetch, Reach wanted = {}) const {
    Registers<Plan, T> registers{};
    if (wanted.is_skipped) return registers;
    for_each<false>([&](auto at) {
      if (wanted.has(at.column)) registers.packed(at) = fetch(at);
    });
    return registers;
  }

  // Whether this vector of every thread is sure to lie within the body. That is known when
  // compiling, so only the slots that can overhang the last tile pay for a test.
  static ROWJIT_DEVICE constexpr bool is_inside(u32 index) {
    const u32 last = (Sizes::threads - 1) * Sizes::thread_step + index * Sizes::step;
    return (Sizes::tiles - 1) * Sizes::tile_vectors + last < Sizes::least_vectors;
  }
};

}  // namespace rowjit::device
