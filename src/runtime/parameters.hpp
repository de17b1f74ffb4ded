// Twins of the structs in templates/rowjit/operands.cuh. A kernel with fewer levels takes only the
// start of each.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "ir/form.hpp"

namespace rowjit::detail {

struct DivisorParameter {
  std::uint32_t size;
  std::uint32_t multiplier;
  std::uint32_t shift;
};

// Division by an invariant integer, after Granlund and Montgomery. Exact for dividends below 2^31.
inline DivisorParameter divisor_parameter(std::uint32_t size) {
  if (size <= 1) return {size, 1, 0};
  const auto shift = static_cast<std::uint32_t>(std::bit_width(size - 1));
  const std::uint64_t excess = (std::uint64_t{1} << shift) - size;
  return {size, static_cast<std::uint32_t>((excess << 32) / size + 1), shift};
}

struct RowsParameter {
  std::uint32_t count;
  std::uint32_t cols;
  std::array<DivisorParameter, max_row_levels - 1> inner;
};

struct TensorParameter {
  std::byte* data;
  std::array<std::int64_t, max_row_levels + 1> strides;  // of each level, and then of the columns
};

struct RowNumbersParameter {
  std::int64_t first;
  std::array<std::int64_t, max_row_levels> strides;
};

struct TableParameter {
  std::int64_t entries;
  std::int64_t entry_stride;
  TensorParameter tensor;
};

}  // namespace rowjit::detail
