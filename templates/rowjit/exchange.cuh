// Joins the layers: takes each thread's partial states to the states of the whole row.
#pragma once

#include "rowjit/block.cuh"
#include "rowjit/cluster.cuh"
#include "rowjit/slab_reduce.cuh"

namespace rowjit::device {

template <class First, class... Rest>
struct Joined {
  using Reduction = Pair<First, typename Joined<Rest...>::Reduction>;
};

template <class Only>
struct Joined<Only> {
  using Reduction = Only;
};

// The one exchange of a stage. Every thread must construct it and call all_reduce once, before it
// constructs the next. Constructing it early hides the time that a cluster takes to assemble.
//
// Where a block takes row after row, it takes turns between two sets of shared memory. No thread
// can start a turn before all have finished the last but one, so that needs no more barriers.
template <class Plan, u32 Stage, class... Reductions>
class Exchange {
 public:
  ROWJIT_DEVICE Exchange() {
    if constexpr (Plan::cluster > 1) {
      if (ptx::thread_index() == 0) {
        for (auto& set : sets()) set.cluster.open();
      }
      ptx::cluster_arrive();
      if constexpr (repeats) ptx::cluster_wait();
    }
  }

  ROWJIT_DEVICE void all_reduce(Reductions&... reductions) {
    update_together([&](const Reduction& joined, State state) { return reduce(joined, state); },
                    reductions...);
    ++turn_;
  }

 private:
  using Reduction = Joined<Reductions...>::Reduction;
  using State = Reduction::State;

  static constexpr u32 lanes =
      Plan::threads_per_row < warp_size ? Plan::threads_per_row : warp_size;
  static constexpr u32 warps = Plan::threads_per_row / lanes;

  static constexpr bool repeats = Plan::persistent || Plan::rounds > 1;
  static constexpr u32 set_count = repeats ? 2 : 1;

  // Types of their own for each stage, and so shared memory of its own.
  struct Set {
    ClusterReduce<State, Plan::cluster> cluster;
    BlockReduce<State, Plan::rows_per_block, warps> block;
  };

  struct SlabSet {
    SlabClusterReduce<Plan, State> cluster;
    StatesByRow<Plan, State, Plan::threads_per_row> block;
  };

  static ROWJIT_DEVICE auto& sets() {
    if constexpr (Plan::in_slabs) {
      return ptx::shared<SlabSet[set_count]>();
    } else {
      return ptx::shared<Set[set_count]>();
    }
  }

  ROWJIT_DEVICE State reduce_in_slab(const Reduction& reduction, State state) const {
    if constexpr (Plan::threads_per_row > 1) {
      auto& block = sets()[turn_ % set_count].block;
      block.put(Seat<Plan>::thread_in_block(), state);
      ptx::block_barrier();
      state = block.merged(reduction);
    }
    if constexpr (Plan::cluster > 1) {
      if constexpr (!repeats) ptx::cluster_wait();
      state = sets()[turn_ % set_count].cluster.reduce(reduction, state, turn_ / set_count);
    }
    return state;
  }

  ROWJIT_DEVICE State reduce(const Reduction& reduction, State state) const {
    if constexpr (Plan::in_slabs) {
      return reduce_in_slab(reduction, state);
    } else if constexpr (Plan::cluster > 1) {
      auto& [cluster, block] = sets()[turn_ % set_count];
      block.post(warp_merge<lanes>(reduction, state));
      if constexpr (!repeats) ptx::cluster_wait();
      if (ptx::thread_index() < warp_size) cluster.post(block.total(reduction));
      return cluster.total(reduction, turn_ / set_count);
    } else if constexpr (warps > 1) {
      auto& block = sets()[turn_ % set_count].block;
      block.post(warp_merge<lanes>(reduction, state));
      return block.total(reduction);
    } else {
      if constexpr (Plan::meets_in_exchange) ptx::block_barrier();
      return warp_reduce<lanes>(reduction, state);
    }
  }

  u32 turn_ = 0;
};

}  // namespace rowjit::device
