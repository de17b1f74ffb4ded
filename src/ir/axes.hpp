// Whether a value varies from row to row, and along a row.
#pragma once

#include <compare>

#include "rowjit/catalog.hpp"

namespace rowjit::detail {

// Which of a formula's named axes a value has makes no difference to a row's arithmetic. So here
// they are all one.
enum class Axis { row, column };

class Axes {
 public:
  constexpr Axes() = default;
  constexpr Axes(Axis axis) : bits_(1U << static_cast<unsigned>(axis)) {}

  // An Extent serves as the name of its set.
  constexpr Axes(Extent extent) {
    switch (extent) {
      case Extent::scalar: break;
      case Extent::per_row: *this = Axis::row; break;
      case Extent::per_column: *this = Axis::column; break;
      case Extent::matrix:
      case Extent::per_group:
      case Extent::per_winner: *this = Axes(Axis::row) | Axis::column; break;
    }
  }

  constexpr bool empty() const { return bits_ == 0; }
  constexpr bool has(Axes all) const { return (bits_ & all.bits_) == all.bits_; }

  constexpr Axes without(Axes others) const {
    Axes rest = *this;
    rest.bits_ &= ~others.bits_;
    return rest;
  }

  friend constexpr Axes operator|(Axes a, Axes b) {
    a.bits_ |= b.bits_;
    return a;
  }

  friend constexpr auto operator<=>(Axes, Axes) = default;

 private:
  unsigned bits_ = 0;
};

constexpr bool varies_by_row(Axes axes) { return axes.has(Axis::row); }
constexpr bool varies_by_column(Axes axes) { return axes.has(Axis::column); }

constexpr Extent extent_of(Axes axes) {
  if (varies_by_row(axes)) return varies_by_column(axes) ? Extent::matrix : Extent::per_row;
  return varies_by_column(axes) ? Extent::per_column : Extent::scalar;
}

}  // namespace rowjit::detail
