// Rows that are not read or written just as they lie: parts of a row, and a table's rows. Plans
// that have these are not shifted.
#pragma once

#include "rowjit/row.cuh"

namespace rowjit::device {

template <class Conditions>
ROWJIT_DEVICE bool any_of(const Conditions& conditions) {
  bool any = element_of(conditions, 0);
#pragma unroll
  for (u32 i = 1; i < width_of<Conditions>; ++i) any |= element_of(conditions, i);
  return any;
}

// Each column has `Step` neighbouring elements, or else `Repeat` neighbouring columns share one. A
// vector of columns must not straddle two of those.
template <class T, u32 Step = 1, u32 Repeat = 1, bool Aligned = true>
struct Part {
  using Element = Writable<T>::Type;
  static constexpr bool is_part = true;

  template <u32 Width>
  using Vector = Packed<Element, Repeat == 1 ? Width * Step : 1>;

  T* start;
  bool is_there = true;  // if not, nothing is written, and all words read as `filler`
  u32 filler = ~0U;
  i64 stride = 1;  // from one element to the next

  ROWJIT_DEVICE Part from(u32 element) const {
    return {start + element * stride, is_there, filler, stride};
  }
  ROWJIT_DEVICE Part or_zeros() const { return {start, is_there, 0, stride}; }
  ROWJIT_DEVICE Part<T, Step, Repeat, false> piecewise() const {
    return {start, is_there, filler, stride};
  }

  template <u32 Count>
  ROWJIT_DEVICE Part<T, Count, 1, Aligned> interleaved() const {
    return {start, is_there, filler, stride};
  }

  template <u32 Times>
  ROWJIT_DEVICE Part<T, 1, Times, Aligned> repeated() const {
    return {start, is_there, filler, stride};
  }

  ROWJIT_DEVICE T* address_of(i64 column) const {
    return start + (Repeat == 1 ? column * Step : static_cast<u32>(column) / Repeat) * stride;
  }

  template <u32 Width, bool Unchanging, class Needed>
  ROWJIT_DEVICE Vector<Width> fetch(i64 column, const Needed& is_needed) const {
    Vector<Width> packed;
#pragma unroll
    for (u32& word : packed.bits.word) word = filler;
    if (!is_there || !any_of(is_needed)) return packed;
    if constexpr (Unchanging)
      return Vector<Width>::template load_unchanging<Aligned>(address_of(column), stride);
    if constexpr (!Aligned) return Vector<Width>::load_piecewise(address_of(column), stride);
    return Vector<Width>::load(address_of(column));
  }

  // What columns share is one number.
  template <u32 N>
  static ROWJIT_DEVICE auto values_of(const Packed<Element, N>& packed) {
    if constexpr (Repeat > 1) {
      return packed.unpack().element[0];
    } else {
      return packed.unpack();
    }
  }

  // One thread's share of a tile.
  template <class Plan>
  struct Held {
    Vector<Plan::vector_width> vectors[Plan::vectors_per_thread];

    ROWJIT_DEVICE auto operator[](const VectorSlot<Plan>& at) {
      const auto values = values_of(vectors[at.index]);
      if constexpr (Repeat == 1) disguise<Plan>(vectors[at.index]);
      return values;
    }
  };

  template <class Plan, class... Needed>
  ROWJIT_DEVICE Held<Plan> load(const Tile<Plan>& tile, Needed... is_needed) const {
    Held<Plan> held{};
    tile.template for_each<false>([&](VectorSlot<Plan> at) {
      held.vectors[at.index] =
          fetch<Plan::vector_width, false>(at.column, (any_of(is_needed(at)) && ...));
    });
    return held;
  }

  template <class At, class Values>
  ROWJIT_DEVICE void store(const At& at, const Values& values) const {
    const i64 column = at.column;
    if (!is_there) return;
    if constexpr (Repeat > 1) {
      if (static_cast<u32>(column) % Repeat == 0)
        store_element(address_of(column), element_of(values, 0));
    } else if constexpr (Aligned) {
      Packed<T, width_of<Values>>::pack(values).store_global(address_of(column));
    } else {
      Packed<T, width_of<Values>>::pack(values).store_piecewise(address_of(column), stride);
    }
  }

  // For a row of one element.
  ROWJIT_DEVICE auto value() const { return fetch<1, false>(0, true).unpack().element[0]; }

  template <class Value>
  ROWJIT_DEVICE void set(Value value) const {
    if (is_there) store_element(start, value);
  }

  // Each value at a column of its own, if the row's `cols` have that.
  template <class Values, class Indices>
  ROWJIT_DEVICE void scatter(const Values& values, const Indices& columns, u32 cols) const {
#pragma unroll
    for (u32 i = 0; i < width_of<Values>; ++i) {
      const auto column = static_cast<u64>(element_of(columns, i));
      if (is_there && column < cols)
        store_element(start + static_cast<i64>(column) * stride, element_of(values, i));
    }
  }
};

template <class Plan, class T>
ROWJIT_DEVICE Part<T> part_of(const Row<Plan>& row, const Strided<T>& operand) {
  return {operand.row(row.index())};
}

template <class Plan, class T>
ROWJIT_DEVICE Part<T, 1, 1, false> part_of(const Row<Plan>& row, const StridedMatrix<T>& matrix) {
  return {.start = matrix.row(row.index()), .stride = matrix.step};
}

template <class Plan, class T>
ROWJIT_DEVICE Part<T> part_of(const Row<Plan>& row, const Table<T>& table, i64 index) {
  const bool is_there = static_cast<u64>(index) < static_cast<u64>(table.entries);
  return {table.first.row(row.index()) + (is_there ? index : 0) * table.entry_stride, is_there};
}

// Every `Step`-th element, from the one at `Index` on.
template <u32 Index, u32 Step, class T, u32 N>
ROWJIT_DEVICE auto phase(const Vec<T, N>& values) {
  Vec<T, N / Step> result;
#pragma unroll
  for (u32 i = 0; i < N / Step; ++i) result.element[i] = values.element[i * Step + Index];
  return result;
}

template <class First, class... Rest>
ROWJIT_DEVICE auto interleave(const First& first, const Rest&... rest) {
  Vec<decltype(element_of(first, 0)), width_of<First>*(1 + sizeof...(Rest))> result;
  u32 next = 0;
#pragma unroll
  for (u32 i = 0; i < width_of<First>; ++i) {
    result.element[next++] = element_of(first, i);
    ((result.element[next++] = element_of(rest, i)), ...);
  }
  return result;
}

}  // namespace rowjit::device
