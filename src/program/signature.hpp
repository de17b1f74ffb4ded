#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "rowjit/view.hpp"

namespace rowjit::detail {

constexpr std::size_t max_operands = 16;

// The dtype of each operand of an operation, or none where it is absent. It is one word, because
// every call hashes and compares one.
class Signature {
 public:
  std::optional<DType> operator[](std::size_t operand) const {
    const std::uint64_t field = (bits_ >> (field_bits * operand)) % (1 << field_bits);
    return field == 0 ? std::nullopt : std::optional(static_cast<DType>(field - 1));
  }

  // The operand must be absent so far.
  void add(std::size_t operand, DType dtype) {
    bits_ |= (static_cast<std::uint64_t>(dtype) + 1) << (field_bits * operand);
  }

  std::uint64_t bits() const { return bits_; }

  bool operator==(const Signature&) const = default;

 private:
  static constexpr std::size_t field_bits = 64 / max_operands;

  std::uint64_t bits_ = 0;
};

}  // namespace rowjit::detail
