#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "rowjit/view.hpp"

namespace rowjit::detail {

constexpr std::size_t max_operands = 64;
constexpr std::size_t max_compiled_numbers = 3;

// The dtype of each operand of an operation, or none where it is absent. It is packed, because
// every call hashes and compares one.
class Signature {
 public:
  std::optional<DType> operator[](std::size_t operand) const {
    const std::uint64_t field =
        (words_[operand / per_word] >> shift_of(operand)) % (1 << field_bits);
    return field == 0 ? std::nullopt : std::optional(static_cast<DType>(field - 1));
  }

  // The operand must be absent so far.
  void add(std::size_t operand, DType dtype) {
    words_[operand / per_word] |= (static_cast<std::uint64_t>(dtype) + 1) << shift_of(operand);
  }

  std::uint64_t hash() const {
    return words_[0] + 3 * words_[1] + 5 * words_[2] + 7 * words_[3] + compiled_numbers[0] +
           8209 * compiled_numbers[1] + 65537 * compiled_numbers[2] + special_case;
  }

  bool operator==(const Signature&) const = default;

  // The number that widths may follow from.
  std::int64_t k() const { return compiled_numbers.front(); }

  // The values of the operands that are compiled, in their order; 0 for one that is absent.
  std::array<std::int64_t, max_compiled_numbers> compiled_numbers{};

  // Which of the operation's special cases the call is, from 1; 0 for none.
  int special_case = 0;

 private:
  static constexpr std::size_t field_bits = 4;
  static constexpr std::size_t per_word = 64 / field_bits;

  static std::size_t shift_of(std::size_t operand) { return field_bits * (operand % per_word); }

  std::array<std::uint64_t, max_operands / per_word> words_{};
};

}  // namespace rowjit::detail
