// Rows that are very short, or whose elements are not neighbours in memory, cannot be loaded in
// wide accesses by their own threads. So a block takes a slab of neighbouring rows, and all its
// threads copy that to shared memory as it lies. A warp's lanes then each work on a row of their
// own, and the results go back the same way.
#pragma once

#include "rowjit/panel.cuh"

namespace rowjit::device {

// How a launch cuts its rows into slabs. src/runtime/slabs.hpp has its host twin.
template <u32 Panels>
struct Slabs {
  u32 count;
  u32 outer_size;       // of the launch's rows
  u32 outer;            // of a slab's; it is 1 unless a slab has all of the inner level, or one row
  Divisor inner;        // of a slab's
  Divisor along_inner;  // how many slabs that level takes
  PanelShape panels[Panels];
};

// The whole block must call each function.
template <class Plan>
class Slab {
 public:
  template <u32 Panels>
  ROWJIT_DEVICE Slab(const Rows& rows, const Slabs<Panels>& slabs,
                     u32 number = ptx::block_index() / Plan::cluster)
      : rows_(rows), inner_(slabs.inner) {
    const u32 outer = slabs.along_inner.quotient(number);
    bounds_.first = {
        {outer * slabs.outer, (number - outer * slabs.along_inner.size) * inner_.size}};
    bounds_.outer = smaller(slabs.outer, slabs.outer_size - bounds_.first.at[0]);
    bounds_.inner = smaller(inner_.size, rows.inner[0].size - bounds_.first.at[1]);
    take_columns(0);
  }

  // Goes on to the columns of another tile, once all threads have done with the panels.
  ROWJIT_DEVICE void turn_to(const Tile<Plan>& tile) {
    ptx::block_barrier();
    take_columns(tile.number);
  }

  template <class T>
  ROWJIT_DEVICE auto panel(const Matrix<T>& matrix, const PanelShape& shape) const {
    return Panel<Plan, T, false>(bounds_, shape, matrix, 1);
  }

  template <class T>
  ROWJIT_DEVICE auto panel(const StridedMatrix<T>& matrix, const PanelShape& shape) const {
    return Panel<Plan, T, true>(bounds_, shape, matrix, matrix.step);
  }

  // Each round would otherwise wait for memory.
  template <class T>
  ROWJIT_DEVICE void prefetch(const PerRow<const T>& values) const {
    constexpr u32 per_sector = 32 / sizeof(T);
#pragma unroll 1
    for (u32 number = ptx::thread_index() * per_sector; number < count();
         number += Plan::threads_per_row * Plan::rows_per_block * per_sector) {
      ptx::prefetch_line(values.row(index_of(number)));
    }
  }

  template <class... Panels>
  static ROWJIT_DEVICE void fetch(const Panels&... panels) {
    (panels.start_fetch(), ...);
    ptx::await_copies();
    ptx::block_barrier();
    Tile<Plan>::loaded();
  }

  template <class... Panels>
  static ROWJIT_DEVICE void write_back(const Panels&... panels) {
    ptx::block_barrier();
    (panels.write_back(), ...);
  }

  // This thread's, in the round that starts with the slab's row `first`.
  ROWJIT_DEVICE Row<Plan> row(u32 first = 0) const {
    const u32 number = first + Seat<Plan>::place();
    return Row<Plan>(rows_, index_of(smaller(number, count() - 1)), number >= count());
  }

  template <class Visit>
  ROWJIT_DEVICE void for_each_row(Visit visit) const {
    if constexpr (Plan::rounds == 1) {
      visit(row());
    } else if constexpr (Plan::threads_per_row == 1 && !Plan::persistent) {
      // No thread waits for another, so none needs a spare row.
#pragma unroll 1
      for (u32 number = Seat<Plan>::place(); number < count(); number += Plan::rows_per_block)
        visit(Row<Plan>(rows_, index_of(number), false));
    } else {
#pragma unroll 1
      for (u32 first = 0; first < count(); first += Plan::rows_per_block) visit(row(first));
    }
  }

 private:
  ROWJIT_DEVICE u32 count() const { return bounds_.outer * bounds_.inner; }

  ROWJIT_DEVICE RowIndex index_of(u32 number) const {
    const u32 outer = inner_.quotient(number);
    return {{bounds_.first.at[0] + outer, bounds_.first.at[1] + (number - outer * inner_.size)}};
  }

  ROWJIT_DEVICE void take_columns(u32 tile) {
    constexpr u32 share = Plan::threads_per_row * Plan::vectors_per_thread * Plan::vector_width;
    const u32 cols = Layout<Plan>::length(rows_.cols);
    bounds_.first_column =
        smaller((tile * Plan::cluster + ptx::block_index() % Plan::cluster) * share, cols);
    bounds_.columns = smaller(share, cols - bounds_.first_column);
  }

  const Rows& rows_;
  const Divisor& inner_;
  Bounds bounds_;
};

}  // namespace rowjit::device
