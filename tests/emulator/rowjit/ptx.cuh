// The host version of templates/rowjit/ptx.cuh.
#pragma once

#include "../hardware.hpp"
#include "../libm.hpp"

#define ROWJIT_DEVICE inline

#ifndef EMULATED_CAPABILITY
#define EMULATED_CAPABILITY 90
#endif

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's own names.
#define __global__
#define __launch_bounds__(...)
#define __cluster_dims__(...)
// NOLINTEND(bugprone-reserved-identifier)

namespace rowjit::device {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using i32 = int;
using i64 = long long;
using u64 = unsigned long long;

namespace ptx {

using namespace hardware;

inline float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline u32 as_bits(float value) { return __builtin_bit_cast(u32, value); }
inline u32 multiply_high(u32 a, u32 b) { return static_cast<u32>(u64{a} * b >> 32); }
inline u32 shift_pair(u32 low, u32 high, u32 bits) {
  return static_cast<u32>((u64{high} << 32 | low) >> bits % 32);
}
inline float multiply_unfused(float a, float b) { return a * b; }
inline float sqrt(float x) { return __builtin_sqrtf(x); }
inline float log2(float x) { return __builtin_log2f(x); }
inline float rsqrt(float x) { return 1 / __builtin_sqrtf(x); }
inline float exp2(float x) { return x < -126 ? 0 : __builtin_exp2f(x); }
inline float approximate_reciprocal(float x) { return 1 / x; }
inline float max(float a, float b) { return a > b || a != a ? a : b; }
inline float min(float a, float b) { return a < b || a != a ? a : b; }

constexpr bool converts_fp8 = EMULATED_CAPABILITY >= 89;

inline u32 pack_bf16(float low, float high) { return pack(Format::bf16, low, high); }
inline u32 pack_f16(float low, float high) { return pack(Format::f16, low, high); }
inline u32 pack_e4m3(float low, float high) { return pack(Format::e4m3, low, high); }
inline u32 pack_e5m2(float low, float high) { return pack(Format::e5m2, low, high); }
inline u32 pack_i8(float low, float high) { return pack(Format::i8, low, high); }
inline float unpack_f16(u16 bits) { return unpack(Format::f16, bits); }

inline u32 widen_e4m3(u16 pair) {
  return pack_f16(unpack(Format::e4m3, pair), unpack(Format::e4m3, pair >> 8));
}

// The aligned type lets the sanitizer refuse an address that the GPU would.
template <u32 Count>
struct alignas(4 * Count) Aligned {
  u32 word[Count];
};

template <u32 Count>
void load_unchanging(u32* words, const void* source) {
  for (u32 i = 0; i < Count; ++i) words[i] = static_cast<const Aligned<Count>*>(source)->word[i];
}

template <u32 Count>
void store_whole(void* destination, const u32* words) {
  for (u32 i = 0; i < Count; ++i) static_cast<Aligned<Count>*>(destination)->word[i] = words[i];
}

template <u32 Bytes>
u32 load_unchanging_part(const void* source) {
  return Bytes == 2 ? *static_cast<const u16*>(source) : *static_cast<const u8*>(source);
}

template <u32 Bytes>
void start_copy(void* destination, const void* source, u32 begin, u32 end) {
  if ((reinterpret_cast<u64>(source) | reinterpret_cast<u64>(destination)) % Bytes != 0)
    __builtin_trap();
  for (u32 i = 0; i < Bytes; ++i)
    static_cast<u8*>(destination)[i] =
        i >= begin && i < end ? static_cast<const u8*>(source)[i] : 0xff;
}

template <class T>
T load_partly(const T* source, u32 unwanted) {
  T value;
  start_copy<sizeof(T)>(&value, source, unwanted, sizeof(T));
  return value;
}

inline void await_copies() {}

// Reading both ends lets the sanitizer see a range that leaves its tensor.
inline void prefetch(const void* source, u32 bytes) {
  u32 words[4];
  load_unchanging<4>(words, source);
  load_unchanging<4>(words, static_cast<const char*>(source) + bytes - sizeof words);
}

inline void prefetch_line(const void* source) { load_unchanging_part<1>(source); }

inline u32 disguise(u32 word) { return word; }
inline void settle(u32& /*word*/) {}
inline void scheduling_fence() {}
inline void demand(u32 /*word*/) {}
inline void await(float /*value*/) {}

inline void follow_earlier_kernels() {}

inline u32 shuffle_xor(u32 word, u32 lane_mask) {
  return shuffle(word, (thread_index() % 32) ^ lane_mask);
}

inline u32 shuffle_down(u32 word) { return shuffle(word, (thread_index() + 1) % 32); }
inline u32 shuffle_up(u32 word) { return shuffle(word, (thread_index() + 31) % 32); }

inline u32 shuffle_first(u32 word, u32 lanes) {
  return shuffle(word, thread_index() % 32 / lanes * lanes);
}

inline void warp_barrier() { shuffle_xor(0, 0); }

inline u32 warp_max(u32 word) {
  const u32* words = warp_words(word);
  for (u32 lane = 0; lane < 32; ++lane) word = words[lane] > word ? words[lane] : word;
  return word;
}

inline u32 warp_sum(u32 word) {
  const u32* words = warp_words(word);
  u32 sum = 0;
  for (u32 lane = 0; lane < 32; ++lane) sum += words[lane];
  return sum;
}

inline u32 ballot(bool holds) { return warp_sum(holds ? 1U << thread_index() % 32 : 0); }
inline u32 count_bits(u32 word) { return __builtin_popcount(word); }
inline u32 bit_width(u32 word) { return word == 0 ? 0 : 32 - __builtin_clz(word); }
inline u32 lowest_bit(u32 word) { return __builtin_ctz(word); }

inline u32 add_shared(u32& count, u32 more) { return (count += more) - more; }
inline void count_shared(u32& count) { ++count; }
inline void raise_shared(u32& word, u32 least) { word = word < least ? least : word; }

inline void cluster_barrier() {
  cluster_arrive();
  cluster_wait();
}

template <class T>
T* in_peer(T* pointer, u32 rank) {
  return static_cast<T*>(hardware::in_peer(pointer, rank));
}

template <class T>
T& shared() {
  static char key;
  return *static_cast<T*>(hardware::shared(&key, sizeof(T)));
}

}  // namespace ptx

// Calls a kernel with parameters as cuLaunchKernel takes them.
template <class... Parameters>
void call_kernel(void (*kernel)(Parameters...), void** values) {
  struct InOrder {
    InOrder(void (*kernel)(Parameters...), Parameters... parameters) { kernel(parameters...); }
  };
  InOrder{kernel, *static_cast<Parameters*>(*values++)...};
}

}  // namespace rowjit::device
