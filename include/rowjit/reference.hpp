// Operations on the CPU in float64. Here, tensors are in host memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rowjit/view.hpp"

namespace rowjit {

#pragma GCC visibility push(default)

// Computes the outputs. It is meant to be right, not fast.
void interpret(std::string_view op, Arguments arguments);
inline void interpret(std::string_view op, ArgumentList arguments) {
  interpret(op, Arguments(arguments));
}

struct Mismatch {
  std::int64_t row = 0;
  std::int64_t column = 0;
  double got = 0;
  double expected = 0;
};

struct OutputCheck {
  std::string name{};
  std::int64_t elements = 0;
  std::int64_t mismatches = 0;
  double largest_error = 0;  // absolute, among finite values
  std::optional<Mismatch> first_mismatch{};
  std::int64_t unjudged = 0;  // elements that fp32 could make anything of, as next to a pole
};

// Compares what the outputs hold with what they should, and changes nothing. An element passes if
// fp32 arithmetic and one rounding to its dtype could have given it.
std::vector<OutputCheck> check(std::string_view op, Arguments arguments);
inline std::vector<OutputCheck> check(std::string_view op, ArgumentList arguments) {
  return check(op, Arguments(arguments));
}

#pragma GCC visibility pop

}  // namespace rowjit
