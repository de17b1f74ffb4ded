// Sorts distinct keys in shared memory, from the largest down.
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

template <u32 Threads>
ROWJIT_DEVICE void sort_bitonic(Key* keys, u32 count) {
  u32 length = 2;
  while (length < count) length *= 2;
  for (u32 i = count + ptx::thread_index(); i < length; i += Threads) keys[i] = {};
  ptx::block_barrier();
#pragma unroll 1
  for (u32 run = 2; run <= length; run *= 2) {
#pragma unroll 1
    for (u32 distance = run / 2; distance > 0; distance /= 2) {
      for (u32 pair = ptx::thread_index(); pair < length / 2; pair += Threads) {
        const u32 first = 2 * pair - (pair & (distance - 1));
        const Key a = keys[first];
        const Key b = keys[first + distance];
        if ((a < b) != ((first & run) == 0)) continue;
        keys[first] = b;
        keys[first + distance] = a;
      }
      ptx::block_barrier();
    }
  }
}

// The whole block must call this. There must be room for a power of two of keys.
template <u32 Threads>
ROWJIT_DEVICE void sort_keys(Key* keys, u32 count) {
  // Counting takes count^2 steps, but two barriers where the network takes dozens.
  constexpr u32 most_to_count = Threads < 256 ? Threads : 256;
  if (count <= most_to_count) return sort_by_counting(keys, count);
  sort_bitonic<Threads>(keys, count);
}

}  // namespace rowjit::device
