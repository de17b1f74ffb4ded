// The Walsh-Hadamard transform of each group of a row's columns, in shared memory.
//
// It is a butterfly for each bit of a column's index, in any order. A thread does those within its
// vectors on their way in. Each pass then takes up to five more bits through registers.
#pragma once

#include "rowjit/kept.cuh"

namespace rowjit::device {

// For the first `Size` of each run of so many.
template <u32 Size, u32 N>
ROWJIT_DEVICE void butterflies(Vec<float, N>& values) {
#pragma unroll
  for (u32 distance = 1; distance < smaller(Size, N); distance *= 2) {
#pragma unroll
    for (u32 i = 0; i < N; ++i) {
      if ((i & distance) != 0) continue;
      const float a = values.element[i];
      const float b = values.element[i + distance];
      values.element[i] = a + b;
      values.element[i + distance] = a - b;
    }
  }
}

// A block's rows lie end to end, from `Offset` bytes into its dynamic shared memory. `Group` is a
// power of two that divides the row. The row must not be shifted.
template <class Plan, u32 Group, u32 Offset>
class Hadamard {
 public:
  ROWJIT_DEVICE void put(const VectorSlot<Plan>& at, Vec<float, Plan::vector_width> values) const {
    butterflies<Group>(values);
    float* const first = place_of(static_cast<u32>(at.column));
#pragma unroll
    for (u32 i = 0; i < Plan::vector_width; ++i) first[i] = values.element[i];
  }

  // The whole block must call this, after the last put.
  ROWJIT_DEVICE void transform() const {
    ptx::block_barrier();
    pass<Plan::vector_width>();
  }

  ROWJIT_DEVICE float operator[](u32 column) const { return *place_of(column); }

  template <class Other, u32 Width, bool Loose>
  ROWJIT_DEVICE Vec<float, Width> operator[](const Slot<Other, Width, Loose>& at) const {
    const float* const first = place_of(static_cast<u32>(at.column));
    Vec<float, Width> values;
#pragma unroll
    for (u32 i = 0; i < Width; ++i) values.element[i] = first[i];
    return values;
  }

 private:
  static constexpr u32 elements = Plan::rows_per_block * Plan::cols;
  static constexpr u32 threads = Plan::rows_per_block * Plan::threads_per_row;

  // A spare word after every 32 keeps a warp on different banks, whether its lanes have vectors or
  // runs of 32 elements at any stride. src/plan/shared_memory.cpp counts on it.
  static ROWJIT_DEVICE constexpr u32 padded(u32 element) { return element + element / warp_size; }

  static ROWJIT_DEVICE float* memory() {
    return reinterpret_cast<float*>(static_cast<char*>(ptx::dynamic_shared()) + Offset);
  }

  static ROWJIT_DEVICE float* place_of(u32 column) {
    return memory() + padded(Seat<Plan>::place() * Plan::cols + column);
  }

  // For the bits from that of `Stride` on.
  template <u32 Stride>
  static ROWJIT_DEVICE void pass() {
    if constexpr (Stride < Group) {
      constexpr u32 size = smaller(Group / Stride, warp_size);
      constexpr bool fills_banks = Stride < warp_size && elements % (Stride * warp_size) == 0;
      constexpr u32 run = fills_banks ? warp_size : size;
#pragma unroll 1
      for (u32 task = ptx::thread_index(); task < elements / run; task += threads) {
        float* const first = memory() + padded(task / Stride * Stride * run + task % Stride);
        Vec<float, run> values;
#pragma unroll
        for (u32 i = 0; i < run; ++i) values.element[i] = first[padded(i * Stride)];
        butterflies<size>(values);
#pragma unroll
        for (u32 i = 0; i < run; ++i) first[padded(i * Stride)] = values.element[i];
      }
      ptx::block_barrier();
      pass<Stride * size>();
    }
  }
};

}  // namespace rowjit::device
