// A kernel's parameters. src/runtime/launches.hpp has their host twins.
#pragma once

#include "rowjit/packed.cuh"

namespace rowjit::device {

// Rows lie on two levels, such as tokens and the heads within a token.
struct RowIndex {
  u32 outer;
  u32 inner;
};

// The rows of one launch, fewer than 2^31.
struct Rows {
  u32 count;
  u32 inner_count;
  // These two turn the division by inner_count into a multiplication.
  u32 multiplier;
  u32 shift;

  ROWJIT_DEVICE RowIndex locate(u32 row) const {
    const u32 outer = (ptx::multiply_high(row, multiplier) + row) >> shift;
    return {outer, row - outer * inner_count};
  }
};

template <class T>
struct Strided {
  T* data;
  i64 outer_stride;
  i64 inner_stride;

  ROWJIT_DEVICE T* row(RowIndex index) const {
    return data + (index.outer * outer_stride + index.inner * inner_stride);
  }
};

// One element for each row and column. A row's elements are neighbours in memory.
template <class T>
struct Matrix : Strided<T> {};

// One element for each row.
template <class T>
struct PerRow : Strided<T> {};

// One element for each column. Its strides are 0, but for that between heads with their own.
template <class T>
struct PerColumn : Strided<T> {};

constexpr u32 group_columns = 128;

// For each row, one element for each group of columns.
template <class T>
struct PerGroup : Strided<T> {};

// For each row, one element for each winner of a top-k.
template <class T>
struct PerWinner : Strided<T> {};

// One element.
template <class T>
struct Scalar {
  T* data;
};

}  // namespace rowjit::device
