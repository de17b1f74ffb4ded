// The row that a thread works on, and the thread's place among those that share it.
#pragma once

#include "rowjit/thread.cuh"
#include "rowjit/tile.cuh"

namespace rowjit::device {

ROWJIT_DEVICE constexpr u32 smaller(u32 a, u32 b) { return a < b ? a : b; }

// Where a thread stands in the grid. A seat is the threads that take a row together.
template <class Plan>
struct Seat {
  static ROWJIT_DEVICE u32 first_in_block() {
    return ptx::block_index() / Plan::cluster * Plan::rows_per_block;
  }

  // Among those of this block.
  static ROWJIT_DEVICE u32 place() {
    if constexpr (Plan::in_slabs) return ptx::thread_index() % Plan::rows_per_block;
    return Plan::rows_per_block == 1 ? 0 : ptx::thread_index() / Plan::threads_per_row;
  }

  static ROWJIT_DEVICE u32 number() { return first_in_block() + place(); }

  // Among those of the seat that are in this block.
  static ROWJIT_DEVICE u32 thread_in_block() {
    if constexpr (Plan::threads_per_row == 1) return 0;
    if constexpr (Plan::in_slabs) return ptx::thread_index() / Plan::rows_per_block;
    return ptx::thread_index() % Plan::threads_per_row;
  }

  static ROWJIT_DEVICE u32 thread() {
    return ptx::block_index() % Plan::cluster * Plan::threads_per_row +
           (Plan::rows_per_block > 1 ? thread_in_block() : ptx::thread_index());
  }
};

// For all blocks that share a row. It orders their accesses to any memory.
template <class Plan>
ROWJIT_DEVICE void row_barrier() {
  if constexpr (Plan::cluster > 1) {
    ptx::cluster_barrier();
  } else {
    ptx::block_barrier();
  }
}

template <class Plan>
class Row {
 public:
  // In a shifted plan, every matrix must be as far off a vector boundary as `anchor` is.
  template <class Anchor>
  ROWJIT_DEVICE Row(const Rows& rows, const Anchor& anchor, u32 number = Seat<Plan>::number())
      : is_spare_(Plan::rows_per_block > 1 && number >= rows.count),
        number_(is_spare_ ? rows.count - 1 : number),
        index_(rows.locate(number_)),
        cols_(Layout<Plan>::length(rows.cols)) {
    if constexpr (Plan::shifted) {
      const u32 to_boundary = elements_to_boundary(anchor.row(index_), Plan::vector_width);
      head_ = to_boundary < cols_ ? to_boundary + Plan::margin : cols_;
    }
  }

  // One of a slab's.
  ROWJIT_DEVICE Row(const Rows& rows, RowIndex index, bool is_spare)
      : is_spare_(is_spare),
        number_(index.at[0] * rows.inner[0].size + index.at[1]),
        index_(index),
        cols_(Layout<Plan>::length(rows.cols)),
        reach_{.is_skipped = is_spare} {}

  // The same row and thread, for the passes over another width.
  template <class Other>
  ROWJIT_DEVICE Row<Other> as() const {
    return Row<Other>(*this);
  }

  ROWJIT_DEVICE RowIndex index() const { return index_; }

  // Threads past the last row repeat it, so that shuffles and barriers stay whole.
  // They must store nothing.
  ROWJIT_DEVICE bool is_spare() const { return is_spare_; }

  // Within this launch.
  ROWJIT_DEVICE u32 number() const { return number_; }

  // A skipped row is not read: its tiles hold zeros, its streamed reductions stay empty, and its
  // picks are NaN.
  ROWJIT_DEVICE void skip_if(bool condition) { reach_.is_skipped |= condition; }

  // Its tiles may hold zeros from this column on.
  ROWJIT_DEVICE void read_until(i64 end) {
    reach_.is_limited = true;
    reach_.end = end < 0 ? 0 : end < cols_ ? static_cast<u32>(end) : cols_;
  }

  // True in one of the threads of a row that is not spare.
  ROWJIT_DEVICE bool is_leader() const {
    return thread_ == 0 && !is_spare_ && (!Plan::spread || ptx::part_index() == 0);
  }

  ROWJIT_DEVICE Tile<Plan> tile(u32 number = 0) const {
    return {index_, thread_, head_, number, cols_, reach_};
  }

  // Calls `visit(tile)` for each tile in turn. Name the reductions that it adds to.
  template <class Visit, class... Reductions>
  ROWJIT_DEVICE void stream(Visit visit, Reductions&... reductions) const {
    // The rows of a slab go through its barriers together.
    if (sizeof...(Reductions) > 0 && reach_.is_skipped && !Plan::in_slabs) return;
    const u32 tiles = Layout<Plan>::tiles == 1 ? 1 : Layout<Plan>::tiles_for(cols_);
    const u32 share = Plan::spread ? (tiles - 1) / ptx::part_count() + 1 : tiles;
    const u32 begin = Plan::spread ? smaller(ptx::part_index() * share, tiles) : 0;
    const u32 finish = smaller(begin + share, tiles);
    if constexpr (sizeof...(Reductions) == 0) {
      // The tiles that the pass before read last are the likeliest to be in L2. So the order of
      // the parts is reversed too.
#pragma unroll 1
      for (u32 number = tiles - begin; number-- > tiles - finish;) visit(tile(number));
    } else if constexpr (Layout<Plan>::tiles <= tiles_per_run) {
      visit_tiles(visit, begin, finish);
    } else {
#pragma unroll 1
      for (u32 first = begin; first < finish; first += tiles_per_run) {
        const u32 end = smaller(first + tiles_per_run, finish);
        [&](auto... so_far) {
          ((reductions.state = {}), ...);
          visit_tiles(visit, first, end);
          ((reductions.state = reductions.merge(so_far, reductions.state)), ...);
        }(reductions.state...);
      }
    }
  }

  // Calls `visit(row)` for the row that lies `distance` further on, if there is one, in one of this
  // row's threads in each block.
  template <class Visit>
  ROWJIT_DEVICE void look_ahead(const Rows& rows, u32 distance, Visit visit) const {
    // A short batch is too soon over to gain, and may well be in L2 already.
    if (!Plan::persistent && rows.count <= 8 * distance) return;
    if (thread_ % Plan::threads_per_row != 0 || distance >= rows.count - number_) return;
    Row later = *this;
    later.index_ = rows.locate(number_ + distance);
    visit(later);
  }

  // Has L2 fetch this block's part of the whole 16-byte vectors in the row.
  template <class T>
  ROWJIT_DEVICE void prefetch(const Matrix<const T>& matrix) const {
    prefetch_from<Plan::cols>(matrix.row(index_));
  }

  // Where neighbouring rows share these, only the first asks.
  template <class T>
  ROWJIT_DEVICE void prefetch(const PerRow<const T>& values) const {
    if (!is_shared(values) || is_first_of_level()) ptx::prefetch_line(values.row(index_));
  }

  template <u32 Cols, class T>
  ROWJIT_DEVICE void prefetch(const PerColumn<const T>& values) const {
    if (is_shared(values) && is_first_of_level()) prefetch_from<Cols>(values.row(index_));
  }

  template <u32 Cols, AnyPart P>
  ROWJIT_DEVICE void prefetch(const P& part) const {
    if (part.is_there) prefetch_from<Cols>(part.start);
  }

  // Works out now where the row lies in `matrix`. Otherwise the first read of that parameter, which
  // misses the constant cache, would come after the exchange, where nothing hides it.
  template <class T>
  ROWJIT_DEVICE void locate_early(const Strided<T>& matrix) const {
    ptx::demand(static_cast<u32>(reinterpret_cast<u64>(matrix.row(index_))));
  }

  // The same for parameters that are numbers.
  template <class... Floats>
  static ROWJIT_DEVICE void read_early(Floats... numbers) {
    ptx::demand((ptx::as_bits(numbers) ^ ...));
  }

  // The value that `evaluate(slot)` has at a column, or at each of a vector of them. Outside a row
  // of `Cols`, that is NaN or -1.
  template <u32 Cols = Plan::cols, class Indices, class Evaluate>
  ROWJIT_DEVICE auto pick(Indices columns, Evaluate evaluate) const {
    const auto at_one = [&](i64 column) {
      using Value = decltype(element_of(evaluate(PickedSlot<Plan>{}), 0));
      if (reach_.is_skipped || column < 0 || column >= length<Cols>()) return missing(Value{});
      return element_of(evaluate(PickedSlot<Plan>{{index_, column, 0}}), 0);
    };
    if constexpr (AnyVec<Indices>) {
      return map(at_one, columns);
    } else {
      return at_one(columns);
    }
  }

  template <class T>
  ROWJIT_DEVICE auto load(const PerRow<const T>& values) const {
    return load_element(values.row(index_));
  }

  template <class T, class Value>
  ROWJIT_DEVICE void store(const PerRow<T>& values, Value value) const {
    store_element(values.row(index_), value);
  }

 private:
  template <class Other>
  friend class Row;

  template <class Other>
  ROWJIT_DEVICE explicit Row(const Row<Other>& row)
      : is_spare_(row.is_spare_),
        number_(row.number_),
        index_(row.index_),
        cols_(Plan::cols),
        reach_(row.reach_) {}

  template <u32 Cols>
  ROWJIT_DEVICE u32 length() const {
    return Layout<Plan>::template length<Cols>(cols_);
  }

  template <class T>
  static ROWJIT_DEVICE bool is_shared(const Strided<T>& operand) {
    return operand.stride[row_levels - 1] == 0;
  }

  ROWJIT_DEVICE bool is_first_of_level() const { return index_.at[row_levels - 1] == 0; }

  static ROWJIT_DEVICE float missing(float /*type*/) { return not_a_number(); }
  static ROWJIT_DEVICE i64 missing(i64 /*type*/) { return -1; }
  static ROWJIT_DEVICE bool missing(bool /*type*/) { return false; }

  template <u32 Cols, class T>
  ROWJIT_DEVICE void prefetch_from(const T* start) const {
    constexpr u32 per_vector = 16 / sizeof(T);
    constexpr u32 share = (Cols / per_vector + Plan::cluster - 1) / Plan::cluster;
    const u32 head = elements_to_boundary(start, per_vector);
    const u32 end = reach_.is_limited ? reach_.end : length<Cols>();
    const u32 vectors = head < end ? (end - head) / per_vector : 0;
    const u32 first = thread_ / Plan::threads_per_row * share;
    if (first >= vectors) return;
    const u32 count = smaller(vectors - first, share);
    ptx::prefetch(start + head + first * per_vector, 16 * count);
  }

  // A running fp32 sum drifts over thousands of terms, so long rows are reduced in runs.
  static constexpr u32 tiles_per_run = 32;

  template <class Visit>
  ROWJIT_DEVICE void visit_tiles(Visit visit, u32 first, u32 end) const {
#pragma unroll 1
    for (u32 number = first; number < end; ++number) visit(tile(number));
  }

  template <class T>
  static ROWJIT_DEVICE u32 elements_to_boundary(const T* start, u32 width) {
    return static_cast<u32>(0 - reinterpret_cast<u64>(start) / sizeof(T)) % width;
  }

  bool is_spare_;
  u32 number_;
  RowIndex index_;
  u32 cols_;
  u32 thread_ = Seat<Plan>::thread();
  u32 head_ = 0;
  Reach reach_;
};

}  // namespace rowjit::device
