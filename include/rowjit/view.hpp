// Tensors as rowjit sees them. It owns no tensor memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

namespace rowjit {

#pragma GCC visibility push(default)

// e4m3 and e5m2 are the 8-bit floats of the OCP standard. A boolean takes a byte.
enum class DType : std::uint8_t { f32, f16, bf16, i32, i64, e4m3, e5m2, i8, boolean, u8 };

std::size_t size_of(DType dtype);
std::string_view name_of(DType dtype);

// Takes the names above and their long forms, such as "bfloat16" and "fp32", in either case.
DType parse_dtype(std::string_view name);

// A shape or its strides, held without allocating.
class Dims {
 public:
  static constexpr std::size_t max_rank = 8;

  Dims() = default;
  Dims(std::span<const std::int64_t> values) : size_(values.size()) {
    if (size_ > max_rank) reject_rank(size_);
    for (std::size_t axis = 0; axis < size_; ++axis) values_[axis] = values[axis];
  }
  Dims(const std::vector<std::int64_t>& values) : Dims(std::span(values)) {}
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.size())) {}

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  std::int64_t operator[](std::size_t axis) const { return values_[axis]; }
  const std::int64_t* begin() const { return values_.data(); }
  const std::int64_t* end() const { return values_.data() + size_; }

 private:
  [[noreturn]] static void reject_rank(std::size_t rank);

  std::array<std::int64_t, max_rank> values_{};
  std::size_t size_ = 0;
};

// A tensor that is only read. The last axis runs along the row. To reduce another axis, list it
// last: a matrix may have any stride there.
// A default-constructed view stands for an optional operand that is left out.
struct ConstView {
  const void* data = nullptr;
  DType dtype = DType::f32;
  Dims shape{};
  Dims strides{};  // in elements; empty for a contiguous tensor
};

// A tensor that may be written.
struct View {
  void* data = nullptr;
  DType dtype = DType::f32;
  Dims shape{};
  Dims strides{};

  operator ConstView() const { return {data, dtype, shape, strides}; }
};

// GPU memory at a 16-byte boundary, for a call that sums over rows or has a few huge ones. Its
// contents do not matter, and it is free again once the stream has run the call.
struct Scratch {
  void* data = nullptr;
  std::size_t bytes = 0;
};

// A tensor or a number for the operand called `name`, or a Scratch called "scratch".
struct Argument {
  std::string_view name;
  std::variant<View, ConstView, double, std::int64_t, Scratch> value;
};

// The arguments of one call, in any order. What takes these also takes a braced list.
using Arguments = std::span<const Argument>;
using ArgumentList = std::initializer_list<Argument>;

#pragma GCC visibility pop

}  // namespace rowjit
