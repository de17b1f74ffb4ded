#include "ir/size.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "support/errors.hpp"

namespace rowjit::detail {

Size::Size(std::int64_t slope, std::int64_t offset, std::int64_t divisor) {
  const std::int64_t common = std::gcd(std::gcd(slope, offset), divisor) * (divisor < 0 ? -1 : 1);
  slope_ = slope / common;
  offset_ = offset / common;
  divisor_ = divisor / common;
  if (std::max({std::abs(slope_), std::abs(offset_), divisor_}) > max_cols) {
    reject("the numbers in a size may be at most {}", max_cols);
  }
}

std::int64_t Size::at(std::int64_t cols) const {
  const std::int64_t numerator = slope_ * cols + offset_;
  return numerator / divisor_ + (numerator % divisor_ > 0 ? 1 : 0);
}

std::optional<std::int64_t> Size::cols_for(std::int64_t size) const {
  const std::int64_t scaled = std::min(size, max_cols + 1) * divisor_ - offset_;
  return scaled % slope_ == 0 ? std::optional(scaled / slope_) : std::nullopt;
}

std::optional<Size> Size::times(Size other) const {
  if (!is_constant() && !other.is_constant()) return std::nullopt;
  return Size(slope_ * other.offset_ + offset_ * other.slope_, offset_ * other.offset_,
              divisor_ * other.divisor_);
}

std::optional<Size> Size::over(Size other) const {
  if (other == Size(0)) return std::nullopt;
  if (other.is_constant()) return times(Size(0, other.divisor_, other.offset_));
  if (slope_ * other.offset_ != offset_ * other.slope_) return std::nullopt;
  return Size(0, slope_ * other.divisor_, divisor_ * other.slope_);
}

Size operator+(Size a, Size b) {
  return {a.slope_ * b.divisor_ + b.slope_ * a.divisor_,
          a.offset_ * b.divisor_ + b.offset_ * a.divisor_, a.divisor_ * b.divisor_};
}

std::string Size::text() const {
  std::string sum = slope_ == 1    ? "cols"
                    : slope_ == -1 ? "-cols"
                    : slope_ == 0  ? std::to_string(offset_)
                                   : formatted("{} * cols", slope_);
  const bool has_two_terms = slope_ != 0 && offset_ != 0;
  if (has_two_terms) sum += formatted(" {} {}", offset_ < 0 ? '-' : '+', std::abs(offset_));
  if (divisor_ == 1) return sum;
  return has_two_terms ? formatted("({}) / {}", sum, divisor_)
                       : formatted("{} / {}", sum, divisor_);
}

}  // namespace rowjit::detail
