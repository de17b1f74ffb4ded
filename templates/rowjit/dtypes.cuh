// Element types. Each unpacks a value from a 32-bit word of elements, and packs two values into the
// low bits of one. Only f32 and int32 have no room for the second.
#pragma once

#include "rowjit/fp8.cuh"

namespace rowjit::device {

struct f32 {
  u32 bits;
  static ROWJIT_DEVICE float unpack(u32 word, u32 /*index*/) { return ptx::as_float(word); }
  static ROWJIT_DEVICE u32 pack(float value, float /*unused*/) { return ptx::as_bits(value); }
};

struct f16 {
  u16 bits;
  static ROWJIT_DEVICE float unpack(u32 word, u32 index) {
    return ptx::unpack_f16(static_cast<u16>(word >> (16 * index)));
  }
  static ROWJIT_DEVICE u32 pack(float low, float high) { return ptx::pack_f16(low, high); }
};

struct bf16 {
  u16 bits;
  static ROWJIT_DEVICE float unpack(u32 word, u32 index) {
    return ptx::as_float(index == 0 ? word << 16 : word & 0xffff0000);
  }
  static ROWJIT_DEVICE u32 pack(float low, float high) { return ptx::pack_bf16(low, high); }
};

struct e4m3 {
  u8 bits;
  static ROWJIT_DEVICE float unpack(u32 word, u32 index) {
    if (!ptx::converts_fp8) return widen_e4m3(word >> (8 * index));
    return f16::unpack(ptx::widen_e4m3(static_cast<u16>(word >> (index / 2 * 16))), index % 2);
  }
  static ROWJIT_DEVICE u32 pack(float low, float high) {
    constexpr auto narrow = narrow_to_fp8<3, 7, 0x7e>;
    return ptx::converts_fp8 ? ptx::pack_e4m3(low, high) : narrow(low) | narrow(high) << 8;
  }
};

// The upper half of an f16.
struct e5m2 {
  u8 bits;
  static ROWJIT_DEVICE float unpack(u32 word, u32 index) {
    return f16::unpack(word >> (8 * index) << 8, 0);
  }
  static ROWJIT_DEVICE u32 pack(float low, float high) {
    constexpr auto narrow = narrow_to_fp8<2, 15, 0x7b>;
    return ptx::converts_fp8 ? ptx::pack_e5m2(low, high) : narrow(low) | narrow(high) << 8;
  }
};

struct i8 {
  u8 bits;
  static ROWJIT_DEVICE float unpack(u32 word, u32 index) {
    return static_cast<signed char>(word >> (8 * index));
  }
  static ROWJIT_DEVICE u32 pack(float low, float high) { return ptx::pack_i8(low, high); }
};

struct int32 {
  u32 bits;
  static ROWJIT_DEVICE i64 unpack(u32 word, u32 /*index*/) { return static_cast<i32>(word); }
  static ROWJIT_DEVICE u32 pack(i64 value, i64 /*unused*/) { return static_cast<u32>(value); }
};

struct uint8 {
  u8 bits;
  static ROWJIT_DEVICE i64 unpack(u32 word, u32 index) { return word >> (8 * index) & 0xff; }
  static ROWJIT_DEVICE u32 pack(i64 low, i64 high) {
    return static_cast<u8>(low) | static_cast<u8>(high) << 8;
  }
};

struct boolean {
  u8 bits;
  static ROWJIT_DEVICE float unpack(u32 word, u32 index) {
    return (word & 0xffU << (8 * index)) != 0 ? 1.0F : 0.0F;
  }
  static ROWJIT_DEVICE u32 pack(float low, float high) {
    return (low != 0 ? 1 : 0) | (high != 0 ? 0x100 : 0);
  }
};

}  // namespace rowjit::device
