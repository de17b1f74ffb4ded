// Sorts distinct keys in shared memory, from the largest down. The whole block must call these.
#pragma once

#include "rowjit/reductions.cuh"

namespace rowjit::device {

// Each thread counts the betters of one key.
ROWJIT_DEVICE void sort_by_counting(Key* keys, u32 count) {
  const u32 thread = ptx::thread_index();
  Key own;
  u32 betters = 0;
  if (thread < count) {
    own = keys[thread];
#pragma unroll 8
    for (u32 i = 0; i < count; ++i) betters += own < keys[i] ? 1 : 0;
  }
  ptx::block_barrier();
  if (thread < count) keys[betters] = own;
  ptx::block_barrier();
}

// A bitonic network whose comparisons all point one way, so keys that are not there can count as
// the least. A thread takes four keys through two steps at a time.
template <u32 Threads>
class BitonicSort {
 public:
  static ROWJIT_DEVICE void sort(Key* keys, u32 count) {
    step<true>(keys, count, 1, true);
#pragma unroll 1
    for (u32 run = 8; run / 2 < count; run *= 2) {
      step<true>(keys, count, run / 4, false);
#pragma unroll 1
      for (u32 left = run / 4; left > 1; left /= 4)
        step<false>(keys, count, left > 2 ? left / 4 : 1, false);
    }
  }

 private:
  // Compares keys that are twice the distance apart, or else that mirror each other in their run,
  // and then those at the distance. Repeating a step does no harm.
  template <bool Mirrors>
  static ROWJIT_DEVICE void step(Key* keys, u32 count, u32 distance, bool is_first) {
#pragma unroll 1
    for (u32 i = ptx::thread_index();; i += Threads) {
      const u32 first = 4 * i - 3 * (i & (distance - 1));
      if (first >= count) break;
      const u32 third = Mirrors ? (first + distance) ^ (4 * distance - 1) : first + 2 * distance;
      const u32 places[]{first, first + distance, third, third + distance};
      Key own[4];
#pragma unroll
      for (u32 j = 0; j < 4; ++j) own[j] = places[j] < count ? keys[places[j]] : Key{};
      if (is_first) {
        put_in_order(own[0], own[1]);
        put_in_order(own[2], own[3]);
      }
      put_in_order(own[0], own[Mirrors ? 3 : 2]);
      put_in_order(own[1], own[Mirrors ? 2 : 3]);
      put_in_order(own[0], own[1]);
      put_in_order(own[2], own[3]);
#pragma unroll
      for (u32 j = 0; j < 4; ++j) {
        if (places[j] < count) keys[places[j]] = own[j];
      }
    }
    ptx::block_barrier();
  }
};

template <u32 Threads>
ROWJIT_DEVICE void sort_keys(Key* keys, u32 count) {
  // Counting takes count^2 steps, but two barriers where the network takes dozens.
  if (count <= (Threads < 128 ? Threads : 128)) {
    sort_by_counting(keys, count);
  } else {
    BitonicSort<Threads>::sort(keys, count);
  }
}

}  // namespace rowjit::device
