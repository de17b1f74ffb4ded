// Reductions within each group of a row's columns, where neighbouring threads have a group between
// them. They need no exchange of the whole row.
#pragma once

#include "rowjit/tile.cuh"
#include "rowjit/warp.cuh"

namespace rowjit::device {

// For one tile of a row that is not shifted. `Group` is a power of two and a multiple of the vector
// width, and a block has a whole number of groups' threads.
template <class Plan, u32 Group, class Reduction>
class LocalGroups {
 public:
  ROWJIT_DEVICE explicit LocalGroups(Reduction empty) : empty_(empty) {}

  template <class... Operands>
  ROWJIT_DEVICE void add(const VectorSlot<Plan>& at, const Operands&... operands) {
    Reduction own = empty_;
    own.add(operands...);
    states_[at.index] = own.state;
  }

  // The whole block must call this, after the last add.
  ROWJIT_DEVICE void merge() {
#pragma unroll
    for (State& state : states_) state = warp_reduce<threads / warps>(empty_, state);
    if constexpr (warps > 1) merge_warps();
  }

  ROWJIT_DEVICE auto operator[](const VectorSlot<Plan>& at) const { return states_[at.index]; }

 private:
  using State = Reduction::State;

  static constexpr u32 threads = Group / Plan::vector_width;
  static constexpr u32 warps = (threads + warp_size - 1) / warp_size;

  struct Slots {
    Words<State> of[Plan::vectors_per_thread]
                   [Plan::threads_per_row * Plan::rows_per_block / warp_size];
  };

  ROWJIT_DEVICE void merge_warps() {
    auto& slots = ptx::shared<Slots>().of;
    const u32 warp = ptx::thread_index() / warp_size;
    if (ptx::thread_index() % warp_size == 0) {
#pragma unroll
      for (u32 i = 0; i < Plan::vectors_per_thread; ++i)
        slots[i][warp] = Words<State>::of(states_[i]);
    }
    ptx::block_barrier();
#pragma unroll
    for (u32 i = 0; i < Plan::vectors_per_thread; ++i) {
      states_[i] = merge_slots<warps>(empty_, slots[i] + warp / warps * warps);
    }
    ptx::block_barrier();
  }

  Reduction empty_;
  State states_[Plan::vectors_per_thread];
};

}  // namespace rowjit::device
