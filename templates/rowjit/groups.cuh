// Reductions within each group of a row's columns. They need no exchange of the whole row, because
// neighbouring threads have a group between them.
#pragma once

#include "rowjit/tile.cuh"
#include "rowjit/warp.cuh"

namespace rowjit::device {

// For one tile of a row that is not shifted. A block must have a whole number of groups' threads.
template <class Plan>
class GroupMax {
 public:
  ROWJIT_DEVICE void add(const VectorSlot<Plan>& at, const Vec<float, Plan::vector_width>& values) {
    states_[at.index] = {Max::of(values)};
  }

  // The whole block must call this, after the last add.
  ROWJIT_DEVICE void merge() {
#pragma unroll
    for (Max::State& state : states_) state = warp_merge<threads / warps>(Max{}, state);
    if constexpr (warps > 1) merge_warps();
  }

  ROWJIT_DEVICE float operator[](const VectorSlot<Plan>& at) const {
    return states_[at.index].value;
  }

 private:
  static constexpr u32 threads = group_columns / Plan::vector_width;
  static constexpr u32 warps = (threads + warp_size - 1) / warp_size;

  struct Slots {
    Words<Max::State> of[Plan::vectors_per_thread]
                        [Plan::threads_per_row * Plan::rows_per_block / warp_size];
  };

  ROWJIT_DEVICE void merge_warps() {
    auto& slots = ptx::shared<Slots>().of;
    const u32 warp = ptx::thread_index() / warp_size;
    if (ptx::thread_index() % warp_size == 0) {
#pragma unroll
      for (u32 i = 0; i < Plan::vectors_per_thread; ++i)
        slots[i][warp] = Words<Max::State>::of(states_[i]);
    }
    ptx::block_barrier();
#pragma unroll
    for (u32 i = 0; i < Plan::vectors_per_thread; ++i) {
      states_[i] = merge_slots<warps>(Max{}, slots[i] + warp / warps * warps);
    }
    ptx::block_barrier();
  }

  Max::State states_[Plan::vectors_per_thread];
};

}  // namespace rowjit::device
