// A kernel's parameters. src/runtime/launches.hpp has their host twins.
#pragma once

#include "rowjit/packed.cuh"

namespace rowjit::device {

// Rows lie on levels, such as tokens and the heads within a token. A formula may name more axes.
#ifndef ROWJIT_ROW_LEVELS
#define ROWJIT_ROW_LEVELS 2
#endif
constexpr u32 row_levels = ROWJIT_ROW_LEVELS;

// From the outermost level on.
struct RowIndex {
  u32 at[row_levels];
};

// Divides a number below 2^31 by way of a multiplication.
struct Divisor {
  u32 size;
  u32 multiplier;
  u32 shift;

  ROWJIT_DEVICE u32 quotient(u32 number) const {
    return (ptx::multiply_high(number, multiplier) + number) >> shift;
  }
};

// The rows of one launch, fewer than 2^31.
struct Rows {
  u32 count;
  u32 cols;
  Divisor inner[row_levels - 1];

  template <u32 Innermost = row_levels - 1>
  ROWJIT_DEVICE RowIndex locate(u32 row) const {
    if constexpr (Innermost == 0) {
      return {{row}};
    } else {
      const Divisor& level = inner[Innermost - 1];
      const u32 outer = level.quotient(row);
      RowIndex index = locate<Innermost - 1>(outer);
      index.at[Innermost] = row - outer * level.size;
      return index;
    }
  }
};

template <class T>
struct Strided {
  T* data;
  i64 stride[row_levels];

  ROWJIT_DEVICE T* row(RowIndex index) const { return data + offset<row_levels - 1>(index); }

  template <u32 Innermost>
  ROWJIT_DEVICE i64 offset(RowIndex index) const {
    if constexpr (Innermost == 0) {
      return index.at[0] * stride[0];
    } else {
      return offset<Innermost - 1>(index) + index.at[Innermost] * stride[Innermost];
    }
  }
};

// Counts the rows of a call, which may take several launches.
struct RowNumbers {
  i64 first;
  i64 stride[row_levels];

  ROWJIT_DEVICE i64 of(RowIndex index) const {
    i64 number = first;
#pragma unroll
    for (u32 level = 0; level < row_levels; ++level) number += index.at[level] * stride[level];
    return number;
  }
};

// One element for each row and column. A row's elements are neighbours in memory.
template <class T>
struct Matrix : Strided<T> {};

// The same, but a row's elements lie `step` apart.
template <class T>
struct StridedMatrix : Strided<T> {
  i64 step;
};

// One element for each row.
template <class T>
struct PerRow : Strided<T> {};

// One element for each column. Its strides are 0 between the rows that share it.
template <class T>
struct PerColumn : Strided<T> {
  ROWJIT_DEVICE bool has_aligned_rows(u32 width) const {
    u64 starts = reinterpret_cast<u64>(this->data) / sizeof(T);
#pragma unroll
    for (const i64 stride : this->stride) starts |= stride;
    return starts % width == 0;
  }
};

// Has one more axis, along which each row chooses by an index.
template <class T>
struct Table {
  i64 entries;
  i64 entry_stride;
  Strided<T> first;
};

// A row, or a part of one, whose address is known. parts.cuh has these.
template <class P>
concept AnyPart = requires(P part) {
  part.is_part;
};

// A matrix's copy in shared memory. panel.cuh has these.
template <class P>
concept AnyPanel = requires(P panel) {
  panel.is_panel;
};

// One element.
template <class T>
struct Scalar {
  T* data;
};

}  // namespace rowjit::device
