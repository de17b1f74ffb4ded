#pragma once

#include <cstdint>
#include <limits>

namespace rowjit::detail {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t kib = 1024;

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

}  // namespace rowjit::detail
