// Column sums of shifted rows. A thread's columns differ from row to row there, so a block keeps
// its sums by column, and needs a barrier between two rows.
#pragma once

#include "rowjit/sums.cuh"

namespace rowjit::device {

// For a row that is one tile. It is used as ColumnSum is.
//
// A seat's threads in one block have a run of neighbouring vectors for each of a thread's. The sums
// of a run are a table of `width` lines, with neighbouring columns on neighbouring lines so that a
// warp meets no bank conflict. The run starts anywhere within the first vector of its table, so
// that has one vector more. After the tables come the sums of the loose elements.
template <class Plan, i64 ColumnsBefore, u32 Offset>
class ShiftedColumnSum {
 public:
  ROWJIT_DEVICE explicit ShiftedColumnSum(const Sums& sums) : sums_(sums) {
    for (u32 i = Seat<Plan>::thread_in_block(); i < seat_cells; i += Plan::threads_per_row)
      own_cells()[i] = 0;
    ptx::block_barrier();
  }

  ROWJIT_DEVICE void add(const VectorSlot<Plan>& at,
                         const Vec<float, Plan::vector_width>& terms) const {
    float* table = own_cells() + at.index * table_cells + Seat<Plan>::thread_in_block();
    const u32 shift = static_cast<u32>(at.column) % width;
    const auto cell = [&](u32 i) -> float& {
      return table[(shift + i) % width * line + (shift + i) / width];
    };
    Vec<float, width> so_far;
#pragma unroll
    for (u32 i = 0; i < width; ++i) so_far.element[i] = cell(i);
#pragma unroll
    for (u32 i = 0; i < width; ++i) cell(i) = so_far.element[i] + terms.element[i];
  }

  ROWJIT_DEVICE void add(const LooseSlot<Plan>& at, const Vec<float, 1>& term) const {
    const auto column = static_cast<u32>(at.column);
    own_cells()[loose_start + (column < end ? column : end + Plan::cols - 1 - column)] +=
        term.element[0];
  }

  // The whole cluster must call this after its last row. Its seats leave one partial sum between
  // them, unless they belong to different heads.
  ROWJIT_DEVICE void flush() const {
    ptx::block_barrier();
    for_each_partial<Plan>(sums_, [&](u32 begin, u32 finish, u32 number) {
      flush_seats(begin, finish, sums_.partial(ColumnsBefore, number, Plan::cols));
    });
  }

 private:
  static constexpr u32 width = Plan::vector_width;
  static constexpr u32 threads = Plan::threads_per_row * Plan::rows_per_block;
  static constexpr u32 line = Plan::threads_per_row + 1;
  static constexpr u32 table_cells = width * line;
  static constexpr u32 loose_start = Plan::vectors_per_thread * table_cells;
  static constexpr u32 end = width + Plan::margin;  // so many columns at either end may be loose
  static constexpr u32 seat_cells = loose_start + 4 * width;

  static ROWJIT_DEVICE float* cells_of(u32 seat) {
    return static_cast<float*>(ptx::dynamic_shared()) + Offset / 4 + seat * seat_cells;
  }

  static ROWJIT_DEVICE float* own_cells() {
    return cells_of(ptx::thread_index() / Plan::threads_per_row);
  }

  // A column may have a cell in two tables and among the loose ones, so those are added in turns.
  ROWJIT_DEVICE void flush_seats(u32 begin, u32 finish, f32* partial) const {
    const u32 rank = ptx::block_index() % Plan::cluster;
    const auto add_cell = [&](u32 cell, u32 column) {
      if (column >= Plan::cols) return;
      float sum = load_element(partial + column);
      for (u32 seat = begin; seat < finish; ++seat) sum += cells_of(seat)[cell];
      store_element(partial + column, sum);
    };
    const auto add_vectors = [&](u32 first, u32 count) {
#pragma unroll 1
      for (u32 i = ptx::thread_index(); i < Plan::vectors_per_thread * count * width;
           i += threads) {
        const u32 table = i / (count * width);
        const u32 place = first + i / width % count;
        const u32 vector = table * Layout<Plan>::threads + rank * Plan::threads_per_row + place;
        add_cell(table * table_cells + i % width * line + place,
                 Plan::margin + vector * width + i % width);
      }
    };
    if (sums_.is_first_launch()) {
      for (u32 i = rank * threads + ptx::thread_index(); i < Plan::cols;
           i += Plan::cluster * threads) {
        store_element(partial + i, 0.0F);
      }
      row_barrier<Plan>();
    }
    add_vectors(0, Plan::threads_per_row);
    row_barrier<Plan>();
    add_vectors(Plan::threads_per_row, 1);
    row_barrier<Plan>();
    // The first block has all loose elements. A column of a short row counts as at its start.
    const u32 i = ptx::thread_index();
    if (rank == 0 && i < end) add_cell(loose_start + i, i);
    if (rank == 0 && i < end && end + i < Plan::cols)
      add_cell(loose_start + end + i, Plan::cols - 1 - i);
  }

  const Sums& sums_;
};

}  // namespace rowjit::device
