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

// For a row that one warp holds: k times, the best key that is left. `values(slot)` gives the row.
// Each of its first k threads ends with one winner, the best in the first.
template <u32 K, bool Smallest, class Plan, class Values>
ROWJIT_DEVICE Winner<Smallest> top_within_warp(const Tile<Plan>& tile, Values values) {
  Key keys[elements_per_thread<Plan>];
  tile.for_each([&](auto at) {
    const auto own = values(at);
#pragma unroll
    for (u32 i = 0; i < width_of<decltype(at.columns())>; ++i) {
      keys[first_element_of(at) + i] = Winner<Smallest>::key_of(own.element[i], at.column + i);
    }
  });

  Key own;
#pragma unroll 1
  for (u32 round = 0; round < K; ++round) {
    Key best;
#pragma unroll
    for (const Key key : keys) best = better(best, key);
    if constexpr (Plan::threads_per_row == warp_size) {
      const u32 order = ptx::warp_max(best.order);
      best = {ptx::warp_max(best.order == order ? best.low : 0), order};
    } else {
      best = warp_merge<Plan::threads_per_row>(ArgMax{}, best);
    }
#pragma unroll
    for (Key& key : keys) key = key.low == best.low ? Key{} : key;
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
    Key keys[holds_keys ? each : 1];
    if constexpr (holds_keys) {
#pragma unroll
      for (u32 i = 0; i < each; ++i) keys[i] = key_at(i);
    }
    Key last;
#pragma unroll 1
    for (u32 round = 0; round < K; ++round) {
      Key best;
      const auto offer = [&](Key key) {
        best = round == 0 || key < last ? better(best, key) : best;
      };
      if constexpr (holds_keys) {
#pragma unroll
        for (const Key key : keys) offer(key);
      } else {
#pragma unroll 4
        for (u32 i = 0; i < each; ++i) offer(key_at(i));
      }
      last = warp_merge<Team::lanes>(ArgMax{}, best);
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
