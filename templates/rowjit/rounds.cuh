// An exchange that a row makes as often as its data asks, for states of integers. A warp merges
// those with one instruction for each word.
#pragma once

#include "rowjit/warp.cuh"

namespace rowjit::device {

// Of numbers below 2^54 that stay so.
ROWJIT_DEVICE u64 warp_sum(u64 number) {
  return (u64{ptx::warp_sum(static_cast<u32>(number >> 27))} << 27) +
         ptx::warp_sum(static_cast<u32>(number) % (1 << 27));
}

ROWJIT_DEVICE u64 warp_max(u64 number) {
  const u32 high = ptx::warp_max(static_cast<u32>(number >> 32));
  return u64{high} << 32 | ptx::warp_max(number >> 32 == high ? static_cast<u32>(number) : 0);
}

// The first `Speakers` warps of each block bring a state, 32 at most in all. A `State` starts
// empty, and its `of_warp()` gives every lane the merge of all. `Owner` only gives it shared memory
// of its own. The block has one row.
template <class Plan, u32 Speakers, class Owner, class State>
class Rounds {
 public:
  // One thread must call this, and a cluster barrier must follow.
  static ROWJIT_DEVICE void open() {
    if constexpr (Plan::cluster > 1) {
      for (Set& set : sets()) ptx::mbarrier_init(set.arrivals);
    }
  }

  // All of the row's threads must call this. After a barrier, each speaker calls `speak()`.
  template <class Speak>
  ROWJIT_DEVICE State all_reduce(Speak speak) {
    const u32 turn = turns_++;
    Set& set = sets()[turn % 2];
    const u32 warp = ptx::thread_index() / warp_size;
    ptx::block_barrier();
    if (warp < Speakers) {
      const auto words = Words<State>::of(speak());
      auto& slot = set.slots[ptx::block_index() % Plan::cluster * Speakers + warp];
      if constexpr (Plan::cluster == 1) {
        if (lane() == 0) slot = words;
      } else if (lane() < Plan::cluster) {
#pragma unroll
        for (u32 i = 0; i < words.count; ++i)
          ptx::store_to_peer(lane(), slot.word[i], words.word[i], set.arrivals);
      }
    }
    // What the speakers read may be written again after this.
    ptx::block_barrier();
    if constexpr (Plan::cluster > 1) {
      if (ptx::thread_index() == Plan::threads_per_row - 1)
        ptx::mbarrier_expect(set.arrivals, sizeof set.slots);
      ptx::mbarrier_wait(set.arrivals, turn / 2);
    }
    return of_blocks(Plan::cluster);
  }

  // What the first so many blocks of the cluster brought to the last round.
  ROWJIT_DEVICE State of_blocks(u32 count) const {
    const Set& set = sets()[(turns_ - 1) % 2];
    return (lane() < count * Speakers ? set.slots[lane()].state() : State{}).of_warp();
  }

 private:
  // Two take turns: no speaker starts a round before all have finished the last but one.
  struct Set {
    u64 arrivals;
    alignas(8) Words<State> slots[Plan::cluster * Speakers];
  };

  static ROWJIT_DEVICE auto& sets() { return ptx::shared<Set[2]>(); }
  static ROWJIT_DEVICE u32 lane() { return ptx::thread_index() % warp_size; }

  u32 turns_ = 0;
};

}  // namespace rowjit::device
