// The host twin of templates/rowjit/random.cuh.
#pragma once

#include <array>
#include <cstdint>

namespace rowjit::detail {

struct Random {
  std::int64_t seed;
  std::int64_t offset;
  bool is_apart = false;

  // Philox4x32-10.
  std::array<std::uint32_t, 4> words(std::uint32_t index, std::uint32_t stream) const {
    const auto low = [](std::uint64_t pair) { return static_cast<std::uint32_t>(pair); };
    const auto high = [](std::uint64_t pair) { return static_cast<std::uint32_t>(pair >> 32); };
    std::array state{index, is_apart ? stream | 1U << 31 : stream, low(offset), high(offset)};
    std::array key{low(seed), high(seed)};
    for (int round = 0; round < 10; ++round, key[0] += 0x9e3779b9, key[1] += 0xbb67ae85) {
      const std::uint64_t a = 0xd2511f53ULL * state[0];
      const std::uint64_t b = 0xcd9e8d57ULL * state[2];
      state = {high(b) ^ state[1] ^ key[0], low(b), high(a) ^ state[3] ^ key[1], low(a)};
    }
    return state;
  }

  double uniform(std::int64_t column) const {
    const auto place = static_cast<std::uint32_t>(column);
    return (words(place / 4, 0).at(place % 4) >> 8) * 0x1p-24;
  }
};

}  // namespace rowjit::detail
