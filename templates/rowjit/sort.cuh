// Sorts distinct keys in shared memory, from the largest down. The whole block must call these.
#pragma once

#include "rowjit/reductions.cuh"

namespace rowjit::device {

// Each thread counts the betters of one key.
template <u32 Count>
ROWJIT_DEVICE void sort_by_counting(Key* keys) {
  const u32 thread = ptx::thread_index();
  Key own;
  u32 betters = 0;
  if (thread < Count) {
    own = keys[thread];
#pragma unroll 8
    for (u32 i = 0; i < Count; ++i) betters += own < keys[i] ? 1 : 0;
  }
  ptx::block_barrier();
  if (thread < Count) keys[betters] = own;
  ptx::block_barrier();
}

// A bitonic network whose comparisons all point one way, so keys that are not there can count as
// the least. A thread takes four keys through two steps at a time.
template <u32 Threads, u32 Count>
class BitonicSort {
 public:
  static ROWJIT_DEVICE void sort(Key* keys) {
    step<true>(keys, 1, true);
#pragma unroll 1
    for (u32 run = 8; run / 2 < Count; run *= 2) {
      step<true>(keys, run / 4, false);
#pragma unroll 1
      for (u32 left = run / 4; left > 1; left /= 4)
        step<false>(keys, left > 2 ? left / 4 : 1, false);
    }
  }

 private:
  static ROWJIT_DEVICE void order(Key& first, Key& second) {
    const Key a = first;
    const bool swaps = a < second;
    first = swaps ? second : a;
    second = swaps ? a : second;
  }

  // Compares keys that are twice the distance apart, or else that mirror each other in their run,
  // and then those at the distance. Repeating a step does no harm.
  template <bool Mirrors>
  static ROWJIT_DEVICE void step(Key* keys, u32 distance, bool is_first) {
#pragma unroll 1
    for (u32 i = ptx::thread_index();; i += Threads) {
      const u32 first = 4 * i - 3 * (i & (distance - 1));
      if (first >= Count) break;
      const u32 third = Mirrors ? (first + distance) ^ (4 * distance - 1) : first + 2 * distance;
      const u32 places[]{first, first + distance, third, third + distance};
      Key own[4];
#pragma unroll
      for (u32 j = 0; j < 4; ++j) own[j] = places[j] < Count ? keys[places[j]] : Key{};
      if (is_first) {
        order(own[0], own[1]);
        order(own[2], own[3]);
      }
      order(own[0], own[Mirrors ? 3 : 2]);
      order(own[1], own[Mirrors ? 2 : 3]);
      order(own[0], own[1]);
      order(own[2], own[3]);
#pragma unroll
      for (u32 j = 0; j < 4; ++j) {
        if (places[j] < Count) keys[places[j]] = own[j];
      }
    }
    ptx::block_barrier();
  }
};

template <u32 Threads, u32 Count>
ROWJIT_DEVICE void sort_keys(Key* keys) {
  // Counting takes Count^2 steps, but two barriers where the network takes dozens.
  if constexpr (Count <= Threads && Count <= 128) {
    sort_by_counting<Count>(keys);
  } else {
    BitonicSort<Threads, Count>::sort(keys);
  }
}

}  // namespace rowjit::device
