// Top-k of what a few lanes hold between them. sieve.cuh takes longer rows.
//
// Every element has a Key of its own, so the result does not depend on who finds what first.
#pragma once

#include "rowjit/kept.cuh"
#include "rowjit/reductions.cuh"

namespace rowjit::device {

struct LargerNumber : Larger {
  static ROWJIT_DEVICE float combine(float a, float b) { return fmaxf(a, b); }
};

// To take the smallest is to take the largest of the negatives, with NaN last.
template <bool Smallest>
struct Winner {
  Key key;

  template <class Values>
  static ROWJIT_DEVICE auto oriented(Values values) {
    if constexpr (Smallest) {
      return 0.0F - values;
    } else {
      return values;
    }
  }

  template <u32 N>
  static ROWJIT_DEVICE float best_of(const Vec<float, N>& oriented) {
    if constexpr (Smallest) return Fold<LargerNumber>::of(oriented);
    return Max::of(oriented);
  }

  // No element has the order 0.
  static ROWJIT_DEVICE u32 order_of(float oriented) {
    return Key::order_of(oriented, Smallest ? 1 : ~0U);
  }
  static ROWJIT_DEVICE Key key_of(float value, i64 column) {
    return Key::of(order_of(oriented(value)), column);
  }

  ROWJIT_DEVICE i64 column() const { return key.column(); }
  ROWJIT_DEVICE float value() const { return oriented(key.value()); }
};

template <class Plan>
constexpr u32 elements_per_thread =
    Plan::vectors_per_thread* Plan::vector_width + Layout<Plan>::loose_per_thread;

template <class Plan, u32 Width, bool Loose>
ROWJIT_DEVICE u32 first_element_of(const Slot<Plan, Width, Loose>& at) {
  return (Loose ? Plan::vectors_per_thread * Plan::vector_width : 0) + at.index * Width;
}

// One lane's keys, of which at most K can win. Sorting them once leaves a round nothing to search.
template <u32 N, u32 K>
struct Queue {
  Key keys[N];

  // Batcher's odd-even merge. The compiler drops what only orders the keys after the first K.
  ROWJIT_DEVICE void sort() {
#pragma unroll
    for (u32 run = 1; run < N; run *= 2) {
#pragma unroll
      for (u32 gap = run; gap > 0; gap /= 2) {
#pragma unroll
        for (u32 i = 0; i + gap < N; ++i) {
          const bool leads = ((i & gap) == 0) == (gap == run);
          if (leads && i / (2 * run) == (i + gap) / (2 * run)) put_in_order(keys[i], keys[i + gap]);
        }
      }
    }
  }

  // Takes the best that a team of lanes has left. The whole warp must call this.
  template <u32 Lanes>
  ROWJIT_DEVICE Key pop() {
    Key best = keys[0];
    if constexpr (Lanes == warp_size) {
      best.order = ptx::warp_max(keys[0].order);
      best.low = ptx::warp_max(keys[0].order == best.order ? keys[0].low : 0);
    } else {
      best = warp_merge<Lanes>(ArgMax{}, best);
    }
    const bool has_won = keys[0].low == best.low;
    constexpr u32 depth = smaller(N, K);
#pragma unroll
    for (u32 i = 0; i < depth; ++i) {
      if (has_won) keys[i] = i + 1 < depth ? keys[i + 1] : Key{};
    }
    return best;
  }
};

// For a row that one warp holds: k times, the best key that is left. `values(slot)` gives the row.
// Each of its first k threads ends with one winner, the best in the first.
template <u32 K, bool Smallest, class Plan, class Values>
ROWJIT_DEVICE Winner<Smallest> top_within_warp(const Tile<Plan>& tile, Values values) {
  Queue<elements_per_thread<Plan>, K> queue;
  tile.for_each([&](auto at) {
    const auto own = values(at);
#pragma unroll
    for (u32 i = 0; i < width_of<decltype(at.columns())>; ++i) {
      queue.keys[first_element_of(at) + i] =
          Winner<Smallest>::key_of(own.element[i], at.column + i);
    }
  });

  queue.sort();

  Key own;
#pragma unroll 8
  for (u32 round = 0; round < K; ++round) {
    const Key best = queue.template pop<Plan::threads_per_row>();
    if (round == Seat<Plan>::thread_in_block()) own = best;
  }
  return {own};
}

// Lets all of a row's threads see the winners. The whole block must call this.
template <class Plan, class T, u32 K, u32 Offset>
ROWJIT_DEVICE void share_winners(const Kept<Plan, T, K, Offset>& winners, T own) {
  if (Seat<Plan>::thread_in_block() < K) winners[Seat<Plan>::thread_in_block()] = own;
  seat_barrier<Plan>();
}

// Leaves the k winners of each group in `winners`. The whole block must call this.
template <u32 K, bool Smallest, u32 Group, class Plan, class Winners, class Values>
ROWJIT_DEVICE void top_of_groups(const Row<Plan>& row, const Winners& winners, Values values) {
  using Team = Teams<Plan, Group, 8>;
  constexpr u32 groups = Plan::cols / Group;
  constexpr u32 each = (Group - 1) / Team::lanes + 1;
  // A lane with more keys than this works them out again in each round.
  constexpr bool holds_keys = each <= 32;

#pragma unroll 1
  for (u32 first = 0; first < groups; first += Team::count) {
    const u32 group = first + Team::own();
    const auto key_at = [&](u32 i) {
      const u32 offset = i * Team::lanes + Team::lane();
      if (group >= groups || offset >= Group) return Key{};
      const PickedSlot<Plan> at{{row.index(), group * Group + offset, 0}};
      return Winner<Smallest>::key_of(values(at).element[0], at.column);
    };
    Queue<holds_keys ? each : 1, K> queue;
    if constexpr (holds_keys) {
#pragma unroll
      for (u32 i = 0; i < each; ++i) queue.keys[i] = key_at(i);
      queue.sort();
    }
    Key last;
#pragma unroll 2
    for (u32 round = 0; round < K; ++round) {
      if constexpr (!holds_keys) {
        queue.keys[0] = {};
#pragma unroll 4
        for (u32 i = 0; i < each; ++i) {
          const Key key = key_at(i);
          if (round == 0 || key < last) queue.keys[0] = better(queue.keys[0], key);
        }
      }
      last = queue.template pop<Team::lanes>();
      if (group < groups && Team::lane() == 0) winners[group * K + round] = {last};
    }
  }
  seat_barrier<Plan>();
}

// For the exchanges after a selection that a cluster has left to its first block.
template <class Plan>
struct WithinBlock : Plan {
  static constexpr u32 cluster = 1;
};

}  // namespace rowjit::device
