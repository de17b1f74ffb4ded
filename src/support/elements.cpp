#include "support/elements.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace rowjit::detail {
namespace {

// A short IEEE format. Going through float would round twice. One that is `Finite` has no
// infinities, and only its highest code is NaN.
template <class Bits, int FractionBits, bool Finite = false>
struct ShortFloat {
  static constexpr int width = 8 * sizeof(Bits);
  static constexpr int bias = (1 << (width - 2 - FractionBits)) - 1;
  static constexpr unsigned sign_bit = 1U << (width - 1);
  static constexpr unsigned implicit_bit = 1U << FractionBits;
  static constexpr unsigned nan = sign_bit - 1;
  static constexpr unsigned infinity = Finite ? nan : sign_bit - implicit_bit;

  static Bits encode(double value) {
    if (std::isnan(value)) return nan;
    const int exponent = std::max(std::ilogb(value), 1 - bias);
    unsigned magnitude = infinity;
    if (exponent <= bias + (Finite ? 1 : 0)) {
      const double significand = std::rint(std::ldexp(std::abs(value), FractionBits - exponent));
      // The implicit bit, and a carry out of the fraction, each add one to the exponent field.
      magnitude = (exponent + bias - 1) * implicit_bit + static_cast<unsigned>(significand);
    }
    return static_cast<Bits>(magnitude | (std::signbit(value) ? sign_bit : 0));
  }

  static double decode(unsigned bits) {
    const unsigned magnitude = bits & ~sign_bit;
    if (magnitude >= (Finite ? nan : infinity + 1)) return std::numeric_limits<double>::quiet_NaN();
    const int field = static_cast<int>(magnitude >> FractionBits);
    const unsigned significand = magnitude % implicit_bit + (field == 0 ? 0 : implicit_bit);
    const double value = magnitude == infinity
                             ? std::numeric_limits<double>::infinity()
                             : std::ldexp(significand, std::max(field, 1) - bias - FractionBits);
    return (bits & sign_bit) != 0 ? -value : value;
  }
};

using Half = ShortFloat<std::uint16_t, 10>;
using BFloat = ShortFloat<std::uint16_t, 7>;
using E4m3 = ShortFloat<std::uint8_t, 3, true>;
using E5m2 = ShortFloat<std::uint8_t, 2>;

double saturate(DType dtype, double value) {
  return std::clamp(value, -largest_quantized(dtype), largest_quantized(dtype));
}

std::int8_t to_i8(double value) {
  return static_cast<std::int8_t>(std::isnan(value) ? 0
                                                    : std::rint(std::clamp(value, -128., 127.)));
}

template <class T>
T load(const void* data, std::int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const T*>(data) + index, sizeof value);
  return value;
}

template <class T>
void store(void* data, std::int64_t index, T value) {
  std::memcpy(static_cast<T*>(data) + index, &value, sizeof value);
}

}  // namespace

std::int64_t to_i64(double value) {
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<std::int64_t>::max();
  return static_cast<std::int64_t>(std::max(value, -0x1p63));
}

double load_element(DType dtype, const void* data, std::int64_t index) {
  switch (dtype) {
    case DType::f32: return load<float>(data, index);
    case DType::f16: return Half::decode(load<std::uint16_t>(data, index));
    case DType::bf16: return BFloat::decode(load<std::uint16_t>(data, index));
    case DType::i32: return load<std::int32_t>(data, index);
    case DType::e4m3: return E4m3::decode(load<std::uint8_t>(data, index));
    case DType::e5m2: return E5m2::decode(load<std::uint8_t>(data, index));
    case DType::i8: return load<std::int8_t>(data, index);
    case DType::boolean: return load<std::uint8_t>(data, index) != 0 ? 1 : 0;
    case DType::u8: return load<std::uint8_t>(data, index);
    case DType::i64: break;
  }
  return static_cast<double>(load<std::int64_t>(data, index));
}

void store_element(DType dtype, void* data, std::int64_t index, double value) {
  switch (dtype) {
    case DType::f32: return store(data, index, static_cast<float>(value));
    case DType::f16: return store(data, index, Half::encode(value));
    case DType::bf16: return store(data, index, BFloat::encode(value));
    case DType::i32: return store(data, index, static_cast<std::int32_t>(to_i64(value)));
    case DType::i64: return store(data, index, to_i64(value));
    case DType::e4m3: return store(data, index, E4m3::encode(saturate(dtype, value)));
    case DType::e5m2: return store(data, index, E5m2::encode(saturate(dtype, value)));
    case DType::i8: return store(data, index, to_i8(value));
    case DType::u8: return store(data, index, static_cast<std::uint8_t>(to_i64(value)));
    case DType::boolean: return store(data, index, value != 0);
  }
}

double round_to(DType dtype, double value) {
  std::int64_t room = 0;
  store_element(dtype, &room, 0, value);
  return load_element(dtype, &room, 0);
}

}  // namespace rowjit::detail
