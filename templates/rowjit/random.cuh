// Counter-based random numbers: Philox4x32-10 of Salmon et al. src/ir/random.hpp has its host twin.
#pragma once

#include "rowjit/math.cuh"

namespace rowjit::device {

// The seed is the key, and the offset is half of the counter.
struct Random {
  i64 seed;
  i64 offset;
  bool is_apart = false;  // it has another set of streams

  // `uniform` has stream 0, and each attempt of a draw one of the others.
  ROWJIT_DEVICE Vec<u32, 4> words(u32 index, u32 stream) const {
    Vec<u32, 4> counter{index, stream | (is_apart ? 1U << 31 : 0), static_cast<u32>(offset),
                        static_cast<u32>(offset >> 32)};
#pragma unroll
    for (u32 round = 0; round < 10; ++round) {
      const u64 even = u64{counter.element[0]} * 0xd2511f53;
      const u64 odd = u64{counter.element[2]} * 0xcd9e8d57;
      const u32 low_key = static_cast<u32>(seed) + round * 0x9e3779b9;
      const u32 high_key = static_cast<u32>(seed >> 32) + round * 0xbb67ae85;
      counter = {static_cast<u32>(odd >> 32) ^ counter.element[1] ^ low_key, static_cast<u32>(odd),
                 static_cast<u32>(even >> 32) ^ counter.element[3] ^ high_key,
                 static_cast<u32>(even)};
    }
    return counter;
  }
};

// A multiple of 2^-24, from 0 to below 1.
ROWJIT_DEVICE float unit_fraction(u32 word) { return static_cast<float>(word >> 8) * 0x1p-24F; }

ROWJIT_DEVICE float uniform(i64 seed, i64 offset, i64 column) {
  const auto [word] = Random{seed, offset}.words(static_cast<u32>(column) / 4, 0);
  const bool is_odd = (column & 1) != 0;
  return unit_fraction((column & 2) != 0 ? (is_odd ? word[3] : word[2])
                                         : (is_odd ? word[1] : word[0]));
}

template <AnyVec Indices>
ROWJIT_DEVICE auto uniform(i64 seed, i64 offset, const Indices& columns) {
  return map([&](i64 column) { return uniform(seed, offset, column); }, columns);
}

// Four neighbours share a call of the generator. In a shifted row, a vector straddles one more.
template <u32 N>
requires(N % 4 == 0) ROWJIT_DEVICE Vec<float, N> uniform(i64 seed, i64 offset,
                                                         const Columns<N>& columns) {
  const auto first = static_cast<u32>(columns.first);
  u32 words[N + 4]{};
#pragma unroll
  for (u32 i = 0; i <= N; i += 4) {
    if (i == N && first % 4 == 0) break;
    const auto four = Random{seed, offset}.words((first + i) / 4, 0);
#pragma unroll
    for (u32 j = 0; j < 4; ++j) words[i + j] = four.element[j];
  }
#pragma unroll
  for (u32 i = 0; i <= N; ++i) words[i] = (first & 2) != 0 ? words[i + 2] : words[i];
  Vec<float, N> fractions;
#pragma unroll
  for (u32 i = 0; i < N; ++i)
    fractions.element[i] = unit_fraction((first & 1) != 0 ? words[i + 1] : words[i]);
  return fractions;
}

}  // namespace rowjit::device
