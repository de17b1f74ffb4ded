#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

namespace rowjit::detail {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t kib = 1024;

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

// For counts of threads and blocks, so it goes no higher than 2^20.
constexpr int power_of_two_from(std::int64_t value) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(value, 1 << 20)));
}

}  // namespace rowjit::detail
