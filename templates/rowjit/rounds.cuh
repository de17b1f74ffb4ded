// An exchange that a row makes as often as its data asks, for states of integers. A warp merges
// those with one instruction for each word.
#pragma once

#include "rowjit/cluster.cuh"

namespace rowjit::device {

// Of numbers below 2^63 that stay so.
ROWJIT_DEVICE u64 warp_sum(u64 number) {
  u64 sum = 0;
#pragma unroll
  for (u32 shift = 0; shift < 63; shift += 21)
    sum += u64{ptx::warp_sum(static_cast<u32>(number >> shift) % (1 << 21))} << shift;
  return sum;
}

ROWJIT_DEVICE u64 warp_max(u64 number) {
  const u32 high = ptx::warp_max(static_cast<u32>(number >> 32));
  return u64{high} << 32 | ptx::warp_max(number >> 32 == high ? static_cast<u32>(number) : 0);
}

// A `State` starts empty, and its `of_warp()` gives every lane the merge of all. `Owner` only gives
// it shared memory of its own. The block has one row.
template <class Plan, class Owner, class State>
class Rounds {
 public:
  // One thread must call this, and a cluster barrier must follow.
  static ROWJIT_DEVICE void open() {
    for (Set& set : sets()) set.cluster.open();
  }

  // From the state of each warp. All of the row's threads must call this. `before_peers` is called
  // at the last moment before any of them is written to.
  template <class Hook>
  ROWJIT_DEVICE State all_reduce(State of_warp, Hook before_peers) {
    const u32 turn = turns_++;
    Set& set = sets()[turn % 2];
    if (lane() == 0) set.warps[ptx::thread_index() / warp_size] = Words<State>::of(of_warp);
    ptx::block_barrier();
    if constexpr (Plan::cluster == 1) {
      return merged(set.warps, warps);
    } else {
      before_peers();
      if (ptx::thread_index() < warp_size) set.cluster.post(merged(set.warps, warps));
      ptx::mbarrier_wait(set.cluster.arrivals, turn / 2);
      return merged(set.cluster.slots, Plan::cluster);
    }
  }

  ROWJIT_DEVICE State all_reduce(State of_warp) {
    return all_reduce(of_warp, [] {});
  }

  // What the first so many blocks of the cluster brought to the last round.
  ROWJIT_DEVICE State of_blocks(u32 count) const {
    return merged(sets()[(turns_ - 1) % 2].cluster.slots, count);
  }

 private:
  static constexpr u32 warps = Plan::threads_per_row / warp_size;

  // Two take turns: no thread starts a round before all have finished the last but one.
  struct Set {
    ClusterReduce<State, Plan::cluster> cluster;
    Words<State> warps[Rounds::warps];
  };

  static ROWJIT_DEVICE auto& sets() { return ptx::shared<Set[2]>(); }
  static ROWJIT_DEVICE u32 lane() { return ptx::thread_index() % warp_size; }

  static ROWJIT_DEVICE State merged(const Words<State>* slots, u32 count) {
    return (lane() < count ? slots[lane()].state() : State{}).of_warp();
  }

  u32 turns_ = 0;
};

}  // namespace rowjit::device
