// How many elements a row has, or where one of them lies, for any row length.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

namespace rowjit::detail {

constexpr std::int64_t max_cols = 0x7fffffff;

// (slope * cols + offset) / divisor, rounded up. Arithmetic takes it to be exact, and throws if one
// of the three would exceed max_cols.
class Size {
 public:
  static constexpr Size cols() { return {}; }

  constexpr Size() = default;
  explicit Size(std::int64_t number) : Size(0, number, 1) {}

  bool is_constant() const { return slope_ == 0; }
  bool is_whole_at(std::int64_t cols) const { return (slope_ * cols + offset_) % divisor_ == 0; }
  std::int64_t at(std::int64_t cols) const;

  // Of one that is constant.
  std::int64_t number() const { return at(0); }

  // What it grows by with each column.
  double share() const { return static_cast<double>(slope_) / static_cast<double>(divisor_); }

  // The row length at which it is exactly `size`. It must not be constant.
  std::optional<std::int64_t> cols_for(std::int64_t size) const;

  // Empty if the result would not be linear in cols.
  std::optional<Size> times(Size other) const;
  std::optional<Size> over(Size other) const;

  friend Size operator+(Size a, Size b);
  friend Size operator-(Size a, Size b) { return a + b * -1; }
  friend Size operator*(Size a, std::int64_t b) { return a.times(Size(b)).value(); }
  friend Size operator/(Size a, std::int64_t b) { return a.over(Size(b)).value(); }

  // An order for maps, which says nothing of which is longer.
  auto operator<=>(const Size&) const = default;

  // As a formula would write it.
  std::string text() const;

 private:
  Size(std::int64_t slope, std::int64_t offset, std::int64_t divisor);

  std::int64_t slope_ = 1;
  std::int64_t offset_ = 0;
  std::int64_t divisor_ = 1;
};

}  // namespace rowjit::detail
