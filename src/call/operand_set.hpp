#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "call/signature.hpp"

namespace rowjit::detail {

// Some of an operation's operands, by their indices. It is also its own iterator.
class OperandSet {
 public:
  OperandSet() = default;

  bool has(std::size_t operand) const { return (bits_ >> operand & 1) != 0; }
  bool empty() const { return bits_ == 0; }
  std::size_t size() const { return std::popcount(bits_); }
  void add(std::size_t operand) { bits_ |= std::uint64_t{1} << operand; }

  OperandSet operator|(OperandSet other) const { return OperandSet(bits_ | other.bits_); }
  OperandSet operator&(OperandSet other) const { return OperandSet(bits_ & other.bits_); }
  OperandSet operator-(OperandSet other) const { return OperandSet(bits_ & ~other.bits_); }
  bool operator==(const OperandSet&) const = default;

  OperandSet begin() const { return *this; }
  static OperandSet end() { return {}; }
  std::size_t operator*() const { return std::countr_zero(bits_); }
  void operator++() { bits_ &= bits_ - 1; }

 private:
  static_assert(max_operands <= 64);

  explicit OperandSet(std::uint64_t bits) : bits_(bits) {}

  std::uint64_t bits_ = 0;
};

}  // namespace rowjit::detail
