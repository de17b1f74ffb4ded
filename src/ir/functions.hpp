// The elementwise functions that programs are made of. Each is one entry of functions.cpp, and is
// defined for the device in templates/rowjit/math.cuh.
#pragma once

#include <array>
#include <span>

#include "ir/facts.hpp"

namespace rowjit::detail {

struct Estimate;

// What a function makes of its arguments' types. They are converted to fit.
enum class Typing {
  real,        // reals, to a real
  rounding,    // a real, to a whole number next to it, which is a real too
  arithmetic,  // integers to an integer, and otherwise reals to a real
  integral,    // integers, to an integer
  comparison,  // as for arithmetic, to a boolean
  logic,       // booleans, to a boolean
  selection,   // a boolean, and two of the result's type
  random,      // integers, to a real
  to_real,     // anything, to a real
  to_integer,  // anything, to an integer
};

// How generated source writes a call.
struct Spelling {
  constexpr Spelling(const char* function) : text(function) {}
  constexpr Spelling(const char* symbol, int precedence) : text(symbol), precedence(precedence) {}

  std::string_view text;
  int precedence = 0;  // of an operator, higher binding tighter
};

// No part has a default, so an entry that lacks one does not compile.
struct FunctionInfo {
  using Arguments = std::array<double, 3>;
  using Estimates = std::array<Estimate, 3>;

  struct ErrorBound {
    // How far the device may be off, in fp32 units in the last place; 0 if it rounds correctly.
    NonNull<double(const Arguments&)> ulps;

    // Whether the worst case may lie inside the arguments' ranges, as a pole does, and not at one
    // of their ends.
    NonNull<bool(const Estimates&)> has_worst_inside;
  };

  constexpr FunctionInfo(Name name, std::size_t arity, Typing typing, Spelling cuda,
                         int instructions, NonNull<double(const Arguments&)> float64,
                         ErrorBound error, Derivative derivative)
      : name(name),
        arity(arity),
        typing(typing),
        cuda(cuda),
        instructions(instructions),
        float64(float64),
        error(error),
        derivative(derivative) {}

  Name name;
  std::size_t arity;
  Typing typing;
  Spelling cuda;
  int instructions;  // roughly, for each element
  NonNull<double(const Arguments&)> float64;
  ErrorBound error;
  Derivative derivative;
};

std::span<const FunctionInfo> all_functions();

// Refers to an entry.
class Function {
 public:
  constexpr explicit Function(const FunctionInfo& info) : info_(&info) {}

  const FunctionInfo* operator->() const { return info_; }
  auto operator<=>(const Function&) const = default;

  // Only those that other files name are here.
  static const Function add, subtract, multiply, divide, negate;
  static const Function equal, not_equal, less, less_equal, greater, greater_equal, invert, both;
  static const Function modulo, floor_divide, round, either, bitwise_and, shift_right, ceil_pow2;
  static const Function where, minimum, maximum, abs, sign;
  static const Function exp, exp2, log, quick_log2, sqrt, rsqrt, pow, tanh, erf, sigmoid;
  static const Function to_real, to_integer, detach, uniform;

 private:
  const FunctionInfo* info_;
};

}  // namespace rowjit::detail
