// The cluster layer: the states of a row's blocks merged through distributed shared memory.
//
// Each block writes its state straight into every peer and waits until it has heard from all of
// them. So no block reads remote memory, and none can exit while a write to it is under way.
#pragma once

#include "rowjit/warp.cuh"

namespace rowjit::device {

// Lives in shared memory. After `open` and a cluster barrier, it serves one reduction at a time:
// `post`, then `total`. Two in a row need another exchange between them.
template <class State, u32 Blocks>
struct ClusterReduce {
  u64 arrivals;
  alignas(16) Words<State> slots[Blocks];

  // One thread must call this.
  ROWJIT_DEVICE void open() { ptx::mbarrier_init(arrivals); }

  // Sends this block's state to every block. The first warp alone must call this.
  ROWJIT_DEVICE void post(State state) {
    const u32 peer = ptx::thread_index();
    if (peer == 0) ptx::mbarrier_expect(arrivals, sizeof(slots));
    if (peer >= Blocks) return;
    const auto words = Words<State>::of(state);
    auto& slot = slots[ptx::block_index() % Blocks];
#pragma unroll
    for (u32 i = 0; i < words.count; ++i) {
      ptx::store_to_peer(peer, slot.word[i], words.word[i], arrivals);
    }
  }

  // The state of the whole row. The whole block must call this.
  template <class Reduction>
  ROWJIT_DEVICE State total(const Reduction& reduction, u32 earlier_uses) {
    ptx::mbarrier_wait(arrivals, earlier_uses);
    return warp_reduce_slots<Blocks>(reduction, slots);
  }
};

}  // namespace rowjit::device
