// Sums over rows. They use no atomics, so their order, and with it their bits, are fixed.
//
// A kernel for the rows leaves terms or partial sums in scratch memory, and a small kernel after it
// adds them up. A scalar that the rows themselves need comes from a small kernel before it.
// totals.cuh has those two.
#pragma once

#include "rowjit/row.cuh"

namespace rowjit::device {

// Partial sums move in pieces of up to 16 bytes, if their rows are aligned.
template <class Plan>
constexpr u32 sum_piece_width = Layout<Plan>::most_loose > 0 ? 1
                                : Plan::vector_width < 4     ? Plan::vector_width
                                                             : 4;

// The parts of scratch memory. src/runtime/scratch.hpp has its host twin.
struct Sums {
  float* early;     // [sum]
  float* terms;     // [sum][row]
  float* by_part;   // [sum][part]
  f32* partials;    // [sum][partial][column]
  i64 all_rows;     // of the call
  i64 rows_before;  // those that earlier launches of the call took
  i64 seats;        // a multiple of heads, so that a seat stays with one head
  i64 heads;
  u32 cols;
  u32 partial_count;  // for each sum and head
  u32 lanes_log2;     // of the threads that add up the partial sums of one column
  u32 parts_log2;     // of the rows, as totals.cuh tells
  u32 kept[4];        // the sizes of the levels that make up the heads, from the innermost on

  ROWJIT_DEVICE bool is_first_launch() const { return rows_before == 0; }

  // Of the sum that comes after others with so many columns between them. In this form, sums of one
  // width need a single product with `cols`; some kernels have no register for another.
  template <class Plan>
  ROWJIT_DEVICE f32* partial(i64 columns_before, u32 number) const {
    return partials +
           (columns_before / Plan::cols * heads * partial_count + number) *
               Layout<Plan>::length(cols) +
           columns_before % Plan::cols * heads * partial_count;
  }

  template <class Plan>
  ROWJIT_DEVICE void post(u32 sum, const Row<Plan>& row, float term) const {
    if (row.is_leader()) terms[sum * all_rows + rows_before + row.number()] = term;
  }
};

// Calls `visit(row)` for each row of this thread's seat in turn.
template <class Plan, class Anchor, class Visit>
ROWJIT_DEVICE void for_each_row(const Rows& rows, const Sums& sums, const Anchor& anchor,
                                Visit visit) {
  const auto seats = static_cast<u32>(sums.seats);
  const u32 place = Seat<Plan>::place();
  const bool is_seated = Seat<Plan>::number() < seats;
  u32 start = Seat<Plan>::first_in_block();
  u32 step = 1;
  if constexpr (Plan::has_one_head) {
    step = static_cast<u32>(sums.heads);
    start = ptx::block_index() / step * step * Plan::rows_per_block + ptx::block_index() % step;
  }
#pragma unroll 1
  for (u32 first = start; first < rows.count; first += seats) {
    visit(Row<Plan>(rows, anchor, is_seated ? first + place * step : rows.count));
    if constexpr (Plan::meets_after_row) ptx::block_barrier();
  }
}

// Calls `visit(begin, end, number)` for each partial sum that this block's seats make between them.
template <class Plan, class Visit>
ROWJIT_DEVICE void for_each_partial(const Sums& sums, Visit visit) {
  const u32 first = Seat<Plan>::first_in_block();
  const auto left = static_cast<u32>(sums.seats - first);
  const u32 seated = left < Plan::rows_per_block ? left : Plan::rows_per_block;
  if (Plan::rows_per_block == 1 || Plan::has_one_head || sums.heads == 1)
    return visit(0, seated, first / Plan::rows_per_block);
#pragma unroll 1
  for (u32 seat = 0; seat < seated; ++seat) visit(seat, seat + 1, first + seat);
}

// One seat's partial sum of each column. A thread has the same columns in every row, so it needs no
// barrier. If the row is one tile the sums wait in shared memory, from `Offset` bytes on, and
// otherwise in scratch.
template <class Plan, i64 ColumnsBefore, u32 Offset>
class ColumnSum {
 public:
  ROWJIT_DEVICE explicit ColumnSum(const Sums& sums)
      : sums_(sums), partial_(sums.partial<Plan>(ColumnsBefore, Seat<Plan>::number())) {
    if (!Plan::sums_in_shared && !sums.is_first_launch()) return;
    if (Seat<Plan>::number() >= sums.seats) return;
#pragma unroll 1
    for (u32 number = 0; number < Layout<Plan>::tiles; ++number) {
      tile_of(Seat<Plan>::thread(), number).for_each([&](auto at) { write(at, at.spread(0.0F)); });
    }
  }

  template <u32 Width, bool Loose>
  ROWJIT_DEVICE void add(const Slot<Plan, Width, Loose>& at, const Vec<float, Width>& terms) const {
    write(at, read(at) + terms);
  }

  // The whole block must call this after its last row. Its seats leave one partial sum between
  // them, unless they belong to different heads.
  ROWJIT_DEVICE void flush() const {
    if constexpr (Plan::sums_in_shared) {
      ptx::block_barrier();
      for_each_partial<Plan>(
          sums_, [&](u32 begin, u32 end, u32 number) { flush_seats(begin, end, number); });
    }
  }

 private:
  static constexpr u32 width = Plan::vector_width;
  static constexpr u32 piece_width = !Plan::sums_in_shared ? sum_piece_width<Plan>
                                     : width < 4           ? width
                                                           : 4;
  static constexpr u32 pieces_per_thread = Plan::vectors_per_thread * width / piece_width;
  static constexpr u32 per_seat = Plan::threads_per_row;
  static constexpr u32 threads = per_seat * Plan::rows_per_block;

  ROWJIT_DEVICE Tile<Plan> tile_of(u32 thread, u32 number = 0) const {
    return {{}, thread, 0, number, Layout<Plan>::length(sums_.cols)};
  }

  // Neighbouring threads have neighbouring pieces of 16 bytes, which avoids bank conflicts. The
  // sums of loose elements come after those.
  template <bool Loose>
  static ROWJIT_DEVICE f32* shared_piece(u32 piece, u32 thread) {
    f32* first = static_cast<f32*>(ptx::dynamic_shared()) + Offset / 4;
    if (Loose) return first + (pieces_per_thread * piece_width + piece) * threads + thread;
    return first + (piece * threads + thread) * piece_width;
  }

  template <u32 Width, bool Loose>
  ROWJIT_DEVICE f32* piece_at(const Slot<Plan, Width, Loose>& at, u32 element) const {
    if constexpr (!Plan::sums_in_shared) return partial_ + at.column + element;
    return shared_piece<Loose>(Loose ? at.index : (at.index * width + element) / piece_width,
                               ptx::thread_index());
  }

  // Adds up the block's seats from `begin` to `end`, with all of its threads.
  ROWJIT_DEVICE void flush_seats(u32 begin, u32 end, u32 partial) const {
    constexpr u32 per_vector = width / piece_width;
    const u32 threads_before = ptx::block_index() % Plan::cluster * per_seat;
    f32* sums = sums_.partial<Plan>(ColumnsBefore, partial);
#pragma unroll 2
    for (u32 i = ptx::thread_index(); i < pieces_per_thread * per_seat; i += threads) {
      // In the order of the columns, so that a warp writes whole sectors.
      const u32 thread = i / per_vector % per_seat;
      const u32 index = i / per_vector / per_seat;
      const Tile<Plan> tile = tile_of(threads_before + thread);
      const u32 vector = tile.first_vector() + index * Layout<Plan>::step;
      if (vector >= tile.body_vectors()) continue;
      flush_piece<piece_width, false>(sums + vector * width + i % per_vector * piece_width,
                                      index * per_vector + i % per_vector, thread, begin, end);
    }
    if constexpr (Layout<Plan>::loose_per_thread > 0) {
      if (ptx::thread_index() >= per_seat) return;
      tile_of(threads_before + ptx::thread_index()).for_each_loose([&](LooseSlot<Plan> at) {
        flush_piece<1, true>(sums + at.column, at.index, ptx::thread_index(), begin, end);
      });
    }
  }

  template <u32 Width, bool Loose>
  ROWJIT_DEVICE void flush_piece(f32* destination, u32 piece, u32 thread, u32 begin,
                                 u32 end) const {
    using Piece = Packed<f32, Width>;
    constexpr bool is_aligned = Width == sum_piece_width<Plan>;
    Vec<float, Width> sum{};
    if (!sums_.is_first_launch())
      sum = (is_aligned ? Piece::load(destination) : Piece::load_piecewise(destination)).unpack();
#pragma unroll 4
    for (u32 seat = begin; seat < end; ++seat) {
      sum = sum + Piece::load(shared_piece<Loose>(piece, seat * per_seat + thread)).unpack();
    }
    if (!is_aligned) return Piece::pack(sum).store_piecewise(destination);
    Piece::pack(sum).store_global(destination);
  }

  template <u32 Width, bool Loose>
  ROWJIT_DEVICE Vec<float, Width> read(const Slot<Plan, Width, Loose>& at) const {
    constexpr u32 each = Loose ? 1 : piece_width;
    Vec<float, Width> values;
#pragma unroll
    for (u32 first = 0; first < Width; first += each) {
      const auto piece = Packed<f32, each>::load(piece_at(at, first)).unpack();
#pragma unroll
      for (u32 i = 0; i < each; ++i) values.element[first + i] = piece.element[i];
    }
    return values;
  }

  template <u32 Width, bool Loose>
  ROWJIT_DEVICE void write(const Slot<Plan, Width, Loose>& at,
                           const Vec<float, Width>& values) const {
    constexpr u32 each = Loose ? 1 : piece_width;
#pragma unroll
    for (u32 first = 0; first < Width; first += each) {
      Vec<float, each> piece;
#pragma unroll
      for (u32 i = 0; i < each; ++i) piece.element[i] = values.element[first + i];
      if constexpr (Plan::sums_in_shared) {
        Packed<f32, each>::pack(piece).store(piece_at(at, first));
      } else {
        Packed<f32, each>::pack(piece).store_global(piece_at(at, first));
      }
    }
  }

  const Sums& sums_;
  f32* partial_;
};

}  // namespace rowjit::device
