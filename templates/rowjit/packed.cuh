// Vectors of elements as they lie in memory.
#pragma once

#include "rowjit/dtypes.cuh"
#include "rowjit/math.cuh"

namespace rowjit::device {

template <class T>
struct Writable {
  using Type = T;
};

template <class T>
struct Writable<const T> : Writable<T> {};

// N elements of T in as few registers as hold them. N is a power of two.
template <class T, u32 N>
struct Packed {
  static constexpr u32 bytes = N * sizeof(T);
  static constexpr u32 per_word = 4 / sizeof(T);
  static constexpr u32 words = (bytes + 3) / 4;

  struct alignas(bytes < 4 ? 4 : bytes < 16 ? bytes : 16) Words {
    u32 word[words];
  };
  Words bits;

  static ROWJIT_DEVICE u32 shift_of(u32 element) { return element % per_word * 8 * sizeof(T); }

  // `source` must be aligned to the vector's size, or to 16 bytes if that is less.
  static ROWJIT_DEVICE Packed load(const T* source) {
    if constexpr (N == 1) {
      return {{{source->bits}}};
    } else if constexpr (bytes == 2) {
      return {{{*reinterpret_cast<const u16*>(source)}}};
    } else {
      return {*reinterpret_cast<const Words*>(source)};
    }
  }

  // From any element's address, and from elements that lie `step` apart.
  template <class Step = u32>
  static ROWJIT_DEVICE Packed load_piecewise(const T* source, Step step = 1) {
    Packed packed{};
#pragma unroll
    for (u32 i = 0; i < N; ++i)
      packed.bits.word[i / per_word] |= u32{source[i * step].bits} << shift_of(i);
    return packed;
  }

  // For memory that the kernel does not write. Unless `Aligned`, it reads an element at a time.
  template <bool Aligned>
  static ROWJIT_DEVICE Packed load_unchanging(const T* source, i64 stride = 1) {
    Packed packed{};
    if constexpr (sizeof(T) < 4 && (!Aligned || bytes < 4)) {
#pragma unroll
      for (u32 i = 0; i < N; ++i) {
        const u32 element = ptx::load_unchanging_part<sizeof(T)>(source + i * stride);
        packed.bits.word[i / per_word] |= element << shift_of(i);
      }
    } else {
      constexpr u32 step = !Aligned ? 1 : words < 4 ? words : 4;
#pragma unroll
      for (u32 i = 0; i < words; i += step) {
        ptx::load_unchanging<step>(packed.bits.word + i, source + i * per_word * stride);
      }
    }
    return packed;
  }

  // The same for any address, in whole aligned accesses. It reads up to N elements to either side.
  static ROWJIT_DEVICE Packed load_unchanging_around(const T* source) {
    constexpr u32 step = 4;
    static_assert(words % step == 0);
    const auto excess = static_cast<u32>(reinterpret_cast<u64>(source) % (4 * step));
    const u32 excess_elements = excess / sizeof(T);
    const T* boundary = source - excess_elements;
    u32 wider[words + step];
#pragma unroll
    for (u32 i = 0; i <= words; i += step) {
      ptx::load_unchanging<step>(wider + i, boundary + i * per_word);
    }
    // Registers cannot be indexed at run time, so the words move down by each bit of the excess.
#pragma unroll
    for (u32 i = 0; i < words + 2; ++i) wider[i] = (excess & 8) != 0 ? wider[i + 2] : wider[i];
#pragma unroll
    for (u32 i = 0; i < words + 1; ++i) wider[i] = (excess & 4) != 0 ? wider[i + 1] : wider[i];
    const u32 shift = sizeof(T) == 2 ? 8 * (excess & 2) : 0;
    Packed packed;
#pragma unroll
    for (u32 i = 0; i < words; ++i) {
      packed.bits.word[i] = static_cast<u32>((u64{wider[i + 1]} << 32 | wider[i]) >> shift);
    }
    return packed;
  }

  // `destination` must be aligned as for load.
  ROWJIT_DEVICE void store(T* destination) const {
    if constexpr (N == 1) {
      destination->bits = static_cast<decltype(T::bits)>(bits.word[0]);
    } else if constexpr (bytes == 2) {
      *reinterpret_cast<u16*>(destination) = static_cast<u16>(bits.word[0]);
    } else {
      *reinterpret_cast<Words*>(destination) = bits;
    }
  }

  template <class Step = u32>
  ROWJIT_DEVICE void store_piecewise(T* destination, Step step = 1) const {
#pragma unroll
    for (u32 i = 0; i < N; ++i) {
      destination[i * step].bits =
          static_cast<decltype(T::bits)>(bits.word[i / per_word] >> shift_of(i));
    }
  }

  ROWJIT_DEVICE void store_global(T* destination) const {
    if constexpr (words == 1) {
      store(destination);
    } else {
      constexpr u32 step = words < 4 ? words : 4;
#pragma unroll
      for (u32 i = 0; i < words; i += step)
        ptx::store_whole<step>(destination + i * per_word, bits.word + i);
    }
  }

  template <AnyVec Values>
  static ROWJIT_DEVICE Packed pack(const Values& values) {
    Packed packed{};
#pragma unroll
    for (u32 i = 0; i < N; i += per_word == 1 ? 1 : 2) {
      const u32 pair = T::pack(element_of(values, i), element_of(values, (i + 1) % N));
      packed.bits.word[i / per_word] |= pair << shift_of(i);
    }
    return packed;
  }

  ROWJIT_DEVICE auto unpack() const {
    Vec<decltype(T::unpack(0, 0)), N> values;
#pragma unroll
    for (u32 i = 0; i < N; ++i)
      values.element[i] = T::unpack(bits.word[i / per_word], i % per_word);
    return values;
  }
};

// Rows of these are mostly a few indices, so they move one by one.
template <u32 N>
struct Packed<i64, N> {
  using Values = Vec<i64, N>;

  struct Words {
    u32 word[2 * N];
  } bits;

  static ROWJIT_DEVICE Packed load_piecewise(const i64* source, i64 step = 1) {
    return pack(map([&](i64 i) { return source[i * step]; }, Columns<N>{0}));
  }
  static ROWJIT_DEVICE Packed load(const i64* source) { return load_piecewise(source); }
  static ROWJIT_DEVICE Packed load_unchanging_around(const i64* source) { return load(source); }

  template <bool Aligned>
  static ROWJIT_DEVICE Packed load_unchanging(const i64* source, i64 stride = 1) {
    return load_piecewise(source, stride);
  }

  ROWJIT_DEVICE void store_piecewise(i64* destination, i64 step = 1) const {
#pragma unroll
    for (u32 i = 0; i < N; ++i) destination[i * step] = unpack().element[i];
  }
  ROWJIT_DEVICE void store(i64* destination) const { store_piecewise(destination); }
  ROWJIT_DEVICE void store_global(i64* destination) const { store(destination); }

  template <AnyVec Integers>
  static ROWJIT_DEVICE Packed pack(const Integers& values) {
    return __builtin_bit_cast(Packed, map([](i64 value) { return value; }, values));
  }

  ROWJIT_DEVICE Values unpack() const { return __builtin_bit_cast(Values, *this); }
};

// A float, or an i64 if T is an integer.
template <class T>
ROWJIT_DEVICE auto load_element(const T* source) {
  return Packed<T, 1>::load(source).unpack().element[0];
}

template <class T, class Value>
ROWJIT_DEVICE void store_element(T* destination, Value value) {
  Packed<T, 1>::pack(Vec<Value, 1>{value}).store(destination);
}

// The nearest values that T can hold.
template <class T, u32 N>
ROWJIT_DEVICE Vec<float, N> round_to(const Vec<float, N>& values) {
  return Packed<T, N>::pack(values).unpack();
}

template <class T>
ROWJIT_DEVICE float round_to(float value) {
  return T::unpack(T::pack(value, value), 0);
}

}  // namespace rowjit::device
