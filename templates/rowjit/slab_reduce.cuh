// The block and cluster layers for a slab, whose rows each have a lane in several warps.
#pragma once

#include "rowjit/row.cuh"

namespace rowjit::device {

// Lives in shared memory: `Count` states for each of a block's rows.
template <class Plan, class State, u32 Count>
struct StatesByRow {
  u32 words[Count][Words<State>::count][Count == 1 ? 1 : Plan::rows_per_block];

  ROWJIT_DEVICE void put(u32 slot, State state) {
    const auto own = Words<State>::of(state);
#pragma unroll
    for (u32 i = 0; i < own.count; ++i) words[slot][i][Seat<Plan>::place()] = own.word[i];
  }

  // All of a row's threads merge in the same order, and so get the same bits.
  template <u32 First = 0, u32 Slots = Count, class Reduction>
  ROWJIT_DEVICE State merged(const Reduction& reduction) const {
    if constexpr (Slots > 1) {
      return reduction.merge(merged<First, Slots / 2>(reduction),
                             merged<First + Slots / 2, Slots - Slots / 2>(reduction));
    } else {
      Words<State> own;
#pragma unroll
      for (u32 i = 0; i < own.count; ++i) own.word[i] = words[First][i][Seat<Plan>::place()];
      return own.state();
    }
  }
};

// Works as ClusterReduce does. A row's threads share out the sending of its state.
template <class Plan, class State>
struct SlabClusterReduce {
  u64 arrivals;
  StatesByRow<Plan, State, Plan::cluster> states;

  ROWJIT_DEVICE void open() { ptx::mbarrier_init(arrivals); }

  // The whole block must call this, with the state that the row has within the block.
  template <class Reduction>
  ROWJIT_DEVICE State reduce(const Reduction& reduction, State state, u32 earlier_uses) {
    if (ptx::thread_index() == 0) ptx::mbarrier_expect(arrivals, sizeof(states));
    const auto own = Words<State>::of(state);
    auto& slot = states.words[ptx::block_index() % Plan::cluster];
#pragma unroll
    for (u32 first = 0; first < Plan::cluster; first += Plan::threads_per_row) {
      const u32 peer = first + Seat<Plan>::thread_in_block();
      if (peer >= Plan::cluster) break;
#pragma unroll
      for (u32 i = 0; i < own.count; ++i)
        ptx::store_to_peer(peer, slot[i][Seat<Plan>::place()], own.word[i], arrivals);
    }
    ptx::mbarrier_wait(arrivals, earlier_uses);
    return states.merged(reduction);
  }
};

}  // namespace rowjit::device
