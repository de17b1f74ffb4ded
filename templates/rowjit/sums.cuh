// Sums over rows. They use no atomics, so their order, and with it their bits, are fixed.
//
// A kernel for the rows leaves terms or partial sums in scratch memory, and a small kernel after it
// adds them up. A scalar that the rows themselves need comes from a small kernel before it.
#pragma once

#include "rowjit/block.cuh"
#include "rowjit/row.cuh"

namespace rowjit::device {

// In a block of the small kernels. Column sums take many blocks, and the other sums one.
template <class Plan>
constexpr u32 small_kernel_threads = Plan::persistent ? 256 : 1024;

// Column sums move in pieces of up to 16 bytes.
template <class Plan>
constexpr u32 sum_piece_width = Plan::vector_width < 4 ? Plan::vector_width : 4;

// The parts of scratch memory. src/runtime/scratch.hpp has its host twin.
struct Sums {
  float* early;     // [sum]
  float* terms;     // [sum][row]
  f32* partials;    // [sum][partial][column]
  i64 all_rows;     // of the call
  i64 rows_before;  // those that earlier launches of the call took
  i64 seats;        // a multiple of heads, so that a seat stays with one head
  i64 heads;
  u32 partial_count;  // for each sum and head
  u32 lanes_log2;     // of the threads that add up the partial sums of one column

  ROWJIT_DEVICE bool is_first_launch() const { return rows_before == 0; }

  ROWJIT_DEVICE f32* partial(u32 sum, u32 number, u32 cols) const {
    return partials + (sum * heads * partial_count + number) * cols;
  }

  template <class Plan>
  ROWJIT_DEVICE void post(u32 sum, const Row<Plan>& row, float term) const {
    if (row.is_leader()) terms[sum * all_rows + rows_before + row.number()] = term;
  }
};

// Calls `visit(row)` for each row of this thread's seat in turn.
template <class Plan, class T, class Visit>
ROWJIT_DEVICE void for_each_row(const Rows& rows, const Sums& sums, const Matrix<T>& anchor,
                                Visit visit) {
  const auto seats = static_cast<u32>(sums.seats);
  const u32 place = Seat<Plan>::number() - Seat<Plan>::first_in_block();
  const bool is_seated = Seat<Plan>::number() < seats;
#pragma unroll 1
  for (u32 first = Seat<Plan>::first_in_block(); first < rows.count; first += seats) {
    visit(Row<Plan>(rows, anchor, is_seated ? first + place : rows.count));
    if constexpr (Plan::meets_after_row) ptx::block_barrier();
  }
}

// One seat's partial sum of each column. A thread has the same columns in every row, so it needs no
// barrier. If the row is one tile the sums wait in shared memory, and otherwise in scratch.
template <class Plan, u32 Index>
class ColumnSum {
 public:
  ROWJIT_DEVICE explicit ColumnSum(const Sums& sums)
      : sums_(sums), partial_(sums.partial(Index, Seat<Plan>::number(), Plan::cols)) {
    if (Plan::sums_in_shared || sums.is_first_launch())
      for_each_slot([&](At at) { write(at, {}); });
  }

  ROWJIT_DEVICE void add(const VectorSlot<Plan>& at,
                         const Vec<float, Plan::vector_width>& terms) const {
    write(at, read(at) + terms);
  }

  // The whole block must call this after its last row. Its seats leave one partial sum between
  // them, unless they belong to different heads.
  ROWJIT_DEVICE void flush() const {
    if constexpr (Plan::sums_in_shared) {
      ptx::block_barrier();
      const u32 first = Seat<Plan>::first_in_block();
      const auto left = static_cast<u32>(sums_.seats - first);
      const u32 seated = left < Plan::rows_per_block ? left : Plan::rows_per_block;
      if (Plan::rows_per_block == 1 || sums_.heads == 1) {
        flush_seats(0, seated, first / Plan::rows_per_block);
      } else {
#pragma unroll 1
        for (u32 seat = 0; seat < seated; ++seat) flush_seats(seat, seat + 1, first + seat);
      }
    }
  }

 private:
  static constexpr u32 width = Plan::vector_width;
  static constexpr u32 piece_width = sum_piece_width<Plan>;
  static constexpr u32 pieces_per_thread = Plan::vectors_per_thread * width / piece_width;
  static constexpr u32 threads = Plan::threads_per_row * Plan::rows_per_block;
  using At = VectorSlot<Plan>;
  using Values = Vec<float, width>;
  using Piece = Packed<f32, piece_width>;

  template <class Visit>
  ROWJIT_DEVICE void for_each_slot(Visit visit) const {
    if (Seat<Plan>::number() >= sums_.seats) return;
#pragma unroll 1
    for (u32 number = 0; number < Layout<Plan>::tiles; ++number) {
      Tile<Plan>{{}, Seat<Plan>::thread(), 0, number, false}.for_each(visit);
    }
  }

  // Neighbouring threads have neighbouring pieces of 16 bytes, which avoids bank conflicts.
  static ROWJIT_DEVICE f32* shared_piece(u32 piece, u32 thread) {
    return static_cast<f32*>(ptx::dynamic_shared()) +
           ((Index * pieces_per_thread + piece) * threads + thread) * piece_width;
  }

  ROWJIT_DEVICE f32* piece_at(const At& at, u32 element) const {
    if constexpr (!Plan::sums_in_shared) return partial_ + at.column + element;
    return shared_piece((at.index * width + element) / piece_width, ptx::thread_index());
  }

  // Adds up the block's seats from `begin` to `end`, with all of its threads.
  ROWJIT_DEVICE void flush_seats(u32 begin, u32 end, u32 partial) const {
    constexpr u32 per_seat = Plan::threads_per_row;
    constexpr u32 per_vector = width / piece_width;
    const u32 threads_before = ptx::block_index() % Plan::cluster * per_seat;
#pragma unroll 2
    for (u32 i = ptx::thread_index(); i < pieces_per_thread * per_seat; i += threads) {
      const u32 piece = i / per_seat;
      const u32 thread = i % per_seat;
      const u32 vector = piece / per_vector * Layout<Plan>::threads + threads_before + thread;
      const u32 column = vector * width + piece % per_vector * piece_width;
      if (column >= Plan::cols) continue;
      f32* destination = sums_.partial(Index, partial, Plan::cols) + column;
      Vec<float, piece_width> sum{};
      if (!sums_.is_first_launch()) sum = Piece::load(destination).unpack();
#pragma unroll 4
      for (u32 seat = begin; seat < end; ++seat) {
        sum = sum + Piece::load(shared_piece(piece, seat * per_seat + thread)).unpack();
      }
      Piece::pack(sum).store(destination);
    }
  }

  ROWJIT_DEVICE Values read(const At& at) const {
    Values values;
#pragma unroll
    for (u32 first = 0; first < width; first += piece_width) {
      const auto piece = Piece::load(piece_at(at, first)).unpack();
#pragma unroll
      for (u32 i = 0; i < piece_width; ++i) values.element[first + i] = piece.element[i];
    }
    return values;
  }

  ROWJIT_DEVICE void write(const At& at, const Values& values) const {
#pragma unroll
    for (u32 first = 0; first < width; first += piece_width) {
      Vec<float, piece_width> piece;
#pragma unroll
      for (u32 i = 0; i < piece_width; ++i) piece.element[i] = values.element[first + i];
      Piece::pack(piece).store(piece_at(at, first));
    }
  }

  const Sums& sums_;
  f32* partial_;
};

// The rest is for the small kernels. Every thread of a block must call each of these.

// Doubles keep a long sum from drifting.
template <u32 Threads, class Term>
ROWJIT_DEVICE float block_sum(i64 count, Term term) {
  double own = 0;
#pragma unroll 8
  for (i64 i = ptx::thread_index(); i < count; i += Threads) own += term(i);
  auto& block = ptx::shared<BlockReduce<Sum::State, 1, Threads / warp_size>>();
  block.post(warp_merge<warp_size>(Sum{}, Sum::State{static_cast<float>(own)}));
  const float total = block.total(Sum{}).value;
  ptx::block_barrier();
  return total;
}

// Adds up `term(row)` over this launch's rows, into sums.early.
template <class Plan, class T, class Term>
ROWJIT_DEVICE void sum_early(const Sums& sums, u32 sum, const Rows& rows, const Matrix<T>& anchor,
                             Term term) {
  const float total = block_sum<small_kernel_threads<Plan>>(
      rows.count, [&](i64 row) { return term(Row<Plan>(rows, anchor, static_cast<u32>(row))); });
  if (ptx::thread_index() == 0)
    sums.early[sum] = total + (sums.is_first_launch() ? 0 : sums.early[sum]);
}

template <class Plan>
ROWJIT_DEVICE float sum_terms(const Sums& sums, u32 sum) {
  return block_sum<small_kernel_threads<Plan>>(
      sums.all_rows, [&](i64 row) { return sums.terms[sum * sums.all_rows + row]; });
}

template <class T>
ROWJIT_DEVICE void store(const Scalar<T>& scalar, float value) {
  if (ptx::block_index() == 0 && ptx::thread_index() == 0)
    Packed<T, 1>::pack({value}).store(scalar.data);
}

// Adds up the partial sums of one column sum. The sums take the grid's blocks in turn. A thread
// takes a piece of neighbouring columns, and shares that with a few others if there are many terms.
template <class Plan, class T>
ROWJIT_DEVICE void sum_partials(const Sums& sums, u32 sum, const PerColumn<T>& output) {
  constexpr u32 threads = small_kernel_threads<Plan>;
  constexpr u32 width = sum_piece_width<Plan>;
  constexpr u32 batch = 8;
  using Piece = Packed<f32, width>;
  if (ptx::block_index() % Plan::column_sums != sum) return;

  // The partial sums of one round of heads make one long row.
  const i64 length = sums.heads * Plan::cols;
  const u32 lanes = 1 << sums.lanes_log2;
  const u32 columns = threads * width >> sums.lanes_log2;
  const u32 lane = ptx::thread_index() * lanes / threads;
  const i64 first = i64{ptx::block_index() / Plan::column_sums} * columns;
  const i64 column = first + (ptx::thread_index() * width & (columns - 1));

  Vec<float, width> own{};
  const f32* partial = sums.partial(sum, 0, Plan::cols) + lane * length + column;
#pragma unroll 1
  for (u32 round = lane; round < sums.partial_count && column < length;) {
    Piece pieces[batch]{};
#pragma unroll
    for (u32 i = 0; i < batch; ++i, round += lanes, partial += lanes * length) {
      if (round < sums.partial_count) pieces[i] = Piece::load(partial);
    }
    Vec<float, width> terms = pieces[0].unpack();
#pragma unroll
    for (u32 i = 1; i < batch; ++i) terms = terms + pieces[i].unpack();
    own = own + terms;
  }

  auto& by_lane = ptx::shared<Piece[threads]>();
  by_lane[ptx::thread_index()] = Piece::pack(own);
  ptx::block_barrier();
#pragma unroll 1
  for (u32 i = ptx::thread_index(); i < columns && first + i < length; i += threads) {
    float total = 0;
#pragma unroll 8
    for (u32 each = 0; each < lanes; ++each) {
      const u32 place = each * columns + i;
      total += ptx::as_float(by_lane[place / width].bits.word[place % width]);
    }
    Packed<T, 1>::pack({total}).store(output.data + first + i);
  }
  ptx::block_barrier();
}

}  // namespace rowjit::device
