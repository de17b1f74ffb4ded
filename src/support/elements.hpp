// Reading and writing the elements of host tensors as doubles.
#pragma once

#include <cstdint>

#include "rowjit/view.hpp"

namespace rowjit::detail {

// Either of these serves where an operand has the other.
constexpr bool is_wide_integer(DType dtype) { return dtype == DType::i32 || dtype == DType::i64; }

// Whether programs compute with it as an integer. They take i8 as a short float.
constexpr bool is_integer(DType dtype) { return is_wide_integer(dtype) || dtype == DType::u8; }

// Of e4m3, e5m2 or i8.
constexpr double largest_quantized(DType dtype) {
  return dtype == DType::e4m3 ? 448 : dtype == DType::e5m2 ? 57344 : 127;
}

// Drops the fraction and saturates. NaN gives 0.
std::int64_t to_i64(double value);

double load_element(DType dtype, const void* data, std::int64_t index);

// Rounds once, to nearest with ties to even. The 8-bit floats and i8 saturate, and i8 takes NaN as
// 0. i32 and u8 keep the low bits.
void store_element(DType dtype, void* data, std::int64_t index, double value);

// What store_element and then load_element give.
double round_to(DType dtype, double value);

}  // namespace rowjit::detail
