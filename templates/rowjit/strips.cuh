// Sums of columns over a few rows, with no partial sums and no second kernel. Some blocks of the
// grid take no row, but a strip of columns down all the rows, and work out the terms for
// themselves.
#pragma once

#include "rowjit/row.cuh"

namespace rowjit::device {

// src/runtime/companion.hpp has its host twin.
struct Strips {
  u32 first_block;
  Divisor lanes;  // the threads side by side in a strip; the block has several teams of them
  u32 teams;
};

// A thread has `Width` neighbouring columns. The whole block must call each function.
template <class Plan, u32 Width>
class Strip {
 public:
  ROWJIT_DEVICE Strip(const Rows& rows, const Strips& strips)
      : rows_(rows),
        strips_(strips),
        team_(strips.lanes.quotient(ptx::thread_index())),
        first_((ptx::block_index() - strips.first_block) * strips.lanes.size * Width),
        column_(first_ + (ptx::thread_index() - team_ * strips.lanes.size) * Width) {}

  // Calls `visit(row, slot)` for each row of this thread's team.
  template <class Anchor, class Visit>
  ROWJIT_DEVICE void for_each_row(const Anchor& anchor, Visit visit) const {
    if (column_ >= cols()) return;
#pragma unroll 4
    for (u32 number = team_; number < rows_.count; number += strips_.teams) {
      const Row<Plan> row(rows_, anchor, number);
      visit(row, PickedSlot<Plan, Width>{{row.index(), column_, 0}});
    }
  }

  template <class T>
  ROWJIT_DEVICE void store(const PerColumn<T>& output, const Vec<float, Width>& own) const {
    if (strips_.teams == 1) {
      if (column_ >= cols()) return;
      const auto packed = Packed<T, Width>::pack(own);
      const bool is_aligned = reinterpret_cast<u64>(output.data) % (Width * sizeof(T)) == 0;
      return is_aligned ? packed.store(output.data + column_)
                        : packed.store_piecewise(output.data + column_);
    }
    auto& of_threads = ptx::shared<Packed<f32, Width>[threads]>();
    of_threads[ptx::thread_index()] = Packed<f32, Width>::pack(own);
    ptx::block_barrier();
    const u32 columns = strips_.lanes.size * Width;
#pragma unroll 1
    for (u32 i = ptx::thread_index(); i < columns && first_ + i < cols(); i += threads) {
      float total = 0;
#pragma unroll 8
      for (u32 place = i; place < threads * Width; place += columns)
        total += ptx::as_float(of_threads[place / Width].bits.word[place % Width]);
      store_element(output.data + first_ + i, total);
    }
    ptx::block_barrier();
  }

 private:
  static constexpr u32 threads = Plan::threads_per_row * Plan::rows_per_block;

  ROWJIT_DEVICE u32 cols() const { return Layout<Plan>::length(rows_.cols); }

  const Rows& rows_;
  const Strips& strips_;
  const u32 team_;
  const u32 first_;
  const u32 column_;
};

}  // namespace rowjit::device
