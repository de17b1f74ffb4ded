// A row's best k in order, for a k that is known only at run time, and the filters on those alone.
#pragma once

#include "rowjit/filters.cuh"
#include "rowjit/rounds.cuh"
#include "rowjit/sieve.cuh"

namespace rowjit::device {

// Its keys and the sieve's maxima lie in dynamic shared memory, from `Offset` bytes on.
// src/plan/shared_memory.cpp counts on their sizes.
template <class Plan, u32 Offset, class Values>
class Shortlist {
 public:
  static constexpr u32 most = smaller(1024, Plan::cols);

  // The column at which the masses of what the filters leave add up to more than the share `luck`
  // of them all, or without `IsRandom` the last of those. `whole_mass` is for joint filters. All of
  // the row's threads must call this.
  template <bool IsRandom>
  static ROWJIT_DEVICE i64 choose(const Row<Plan>& row, Values values, Filters filters,
                                  u64 whole_mass, u32 luck) {
    const u32 thread = ptx::thread_index();
    if constexpr (Plan::cluster > 1) {
      if (thread == 0) ptx::mbarrier_init(shared().arrival);
    }
    const Kept<Plan, Winner<false>, most, Offset> best{};
    const auto k = static_cast<u32>(filters.top_k);
    Sieve<most, false, Mesh, Plan, Values> sieve(row, values, k);
    u32 column = 0;
    if (sieve.weigh_row()) {
      sieve.template select<true>(best);
      column = among<IsRandom>(&best[0].key, k, filters, whole_mass, luck);
      if constexpr (Plan::cluster > 1) {
        if (thread < Plan::cluster)
          ptx::store_to_peer(thread, shared().column, column, shared().arrival);
      }
    }
    if constexpr (Plan::cluster > 1) {
      if (thread == 0) ptx::mbarrier_expect(shared().arrival, sizeof column);
      ptx::mbarrier_wait(shared().arrival, 0);
      column = shared().column;
    }
    // The next draw has the same memory.
    ptx::block_barrier();
    return static_cast<i32>(column);
  }

 private:
  // There must be `most` groups to choose from, and no level may have more than 8,192.
  static constexpr u32 fan_out = 8;
  static constexpr u32 first_group = Plan::cols > 1 << 19
                                         ? 2 * power_of_two_within((Plan::cols - 1) / 8192 | 1)
                                         : smaller(64, power_of_two_within(Plan::cols / most));
  using Mesh = Meshes<first_group, fan_out, Offset + (most + 1) / 2 * 2 * sizeof(Key)>;

  static constexpr u32 warps = Plan::threads_per_row / warp_size;

  struct Shared {
    u64 arrival;
    u32 column;
    u64 of_warp[3][warps];
  };

  static ROWJIT_DEVICE Shared& shared() { return ptx::shared<Shared>(); }

  // Gives each lane the number of the warp with its index, or 0.
  static ROWJIT_DEVICE u64 across_warps(u32 step, u64 number) {
    const u32 lane = ptx::thread_index() % warp_size;
    if (lane == 0) shared().of_warp[step][ptx::thread_index() / warp_size] = number;
    ptx::block_barrier();
    return lane < warps ? shared().of_warp[step][lane] : 0;
  }

  // For one block, whose threads each take a run of the keys.
  template <bool IsRandom>
  static ROWJIT_DEVICE u32 among(const Key* keys, u32 k, Filters filters, u64 whole_mass,
                                 u32 luck) {
    const float max = keys[0].value();
    if (!(max > -infinity())) return ~0U;
    if (max == infinity()) return ~keys[0].low;
    const Edge floor = filters.floor_for(max);
    const Scale scale = filters.scale();
    const u32 run = (k - 1) / Plan::threads_per_row + 1;
    const u32 first = ptx::thread_index() * run;
    // Calls `visit(i, mass before, mass)` for each of this thread's keys that min-p leaves.
    const auto walk = [&](u64 before, auto visit) {
#pragma unroll 1
      for (u32 i = first; i < smaller(first + run, k); ++i) {
        const float value = keys[i].value();
        if (!floor.is_below(value, 0)) break;
        const u64 mass = scale.in_row(value, max);
        visit(i, before, mass);
        before += mass;
      }
      return before;
    };
    const u64 own = walk(0, [](u32 /*i*/, u64 /*before*/, u64 /*mass*/) {});
    const u64 of_warp = across_warps(0, warp_sum(own));
    const bool is_earlier = ptx::thread_index() % warp_size < ptx::thread_index() / warp_size;
    const u64 start = warp_sum(is_earlier ? of_warp : 0) + warp_sum_before(own);

    // The mass up to and with the last key that has less than `bound` before it, and below that its
    // rank.
    const auto last_within = [&](u32 step, u64 bound) {
      u64 found = 0;
      walk(start, [&](u32 i, u64 before, u64 mass) {
        if (before < bound) found = (before + mass) << 16 | i;
      });
      return warp_max(across_warps(step, warp_max(found)));
    };
    const u64 total = filters.is_joint ? whole_mass : warp_sum(of_warp);
    u64 found = last_within(1, filters.nucleus_of(total));
    if constexpr (IsRandom) {
      const u64 share = (found >> 48) * luck + ptx::multiply_high(found >> 16, luck);
      found = last_within(2, share + 1);
    }
    return ~keys[found & 0xffff].low;
  }
};

}  // namespace rowjit::device
