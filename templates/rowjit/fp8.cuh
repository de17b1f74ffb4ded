// The conversions of 8-bit floats, for GPUs that have no instructions for them.
#pragma once

#include "rowjit/ptx.cuh"

namespace rowjit::device {

// Rounds to the nearest, and saturates at the number whose byte is `Largest`.
template <u32 FractionBits, u32 Bias, u32 Largest>
ROWJIT_DEVICE u32 narrow_to_fp8(float value) {
  if (value != value) return 0x7f;
  constexpr u32 dropped = 23 - FractionBits;
  constexpr u32 least_normal = (128 - Bias) << 23;
  const u32 magnitude = ptx::as_bits(value) & 0x7fffffff;
  u32 byte = 0;
  if (magnitude < least_normal) {
    // The last place of this float is the step between subnormal bytes, so adding it rounds.
    constexpr u32 anchor = least_normal + (dropped << 23);
    byte = ptx::as_bits(ptx::as_float(magnitude) + ptx::as_float(anchor)) - anchor;
  } else {
    const u32 half_to_even = (1 << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
    byte = (magnitude + half_to_even - ((127 - Bias) << 23)) >> dropped;
  }
  return (ptx::as_bits(value) >> 24 & 0x80) | (byte < Largest ? byte : Largest);
}

// Of the lowest byte. An f16 has the same fields, with a bias that is larger by 8.
ROWJIT_DEVICE float widen_e4m3(u32 byte) {
  if ((byte & 0x7f) == 0x7f) return ptx::unpack_f16(0x7fff);
  return ptx::unpack_f16(static_cast<u16>((byte & 0x80) << 8 | (byte & 0x7f) << 7)) * 256;
}

}  // namespace rowjit::device
