// The block layer: the states of a row's warps merged through shared memory.
#pragma once

#include "rowjit/warp.cuh"

namespace rowjit::device {

// Lives in shared memory and serves one reduction at a time, with a barrier between two.
// Each of the block's `Rows` rows has `Warps` consecutive warps.
template <class State, u32 Rows, u32 Warps>
struct BlockReduce {
  alignas(16) Words<State> slots[Rows][Warps];

  // Hands in the state that the first lane of this warp holds. The whole block must call this.
  ROWJIT_DEVICE void post(State state) {
    const u32 warp = ptx::thread_index() / warp_size;
    if (ptx::thread_index() % warp_size == 0) slots[row()][warp % Warps] = Words<State>::of(state);
    ptx::block_barrier();
  }

  // The state of the row within this block. Any whole warp may call this after post.
  template <class Reduction>
  ROWJIT_DEVICE State total(const Reduction& reduction) const {
    return warp_reduce_slots<Warps>(reduction, slots[row()]);
  }

  static ROWJIT_DEVICE u32 row() {
    return Rows == 1 ? 0 : ptx::thread_index() / (Warps * warp_size);
  }
};

}  // namespace rowjit::device
