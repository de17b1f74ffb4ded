// Random numbers, draws and their filters, as values of a program.
#pragma once

#include <optional>

#include "ir/builder.hpp"

namespace rowjit::detail {

// Integers that do not vary along the row.
struct Seed {
  Value seed;
  Value offset;
  bool is_apart = false;  // as in action::Draw
};

// None varies along the row, and any value of each has a meaning: docs/serving.md.
struct Filters {
  std::optional<Value> temperature{};
  std::optional<Value> top_k{};
  std::optional<Value> top_p{};
  std::optional<Value> min_p{};
  bool is_joint = false;
};

// One for each column, from 0 to below 1.
Value uniform(Seed seed, Size width = Size::cols());

// A column of the row, or -1 if it has a NaN or only -inf.
Value draw(Value logits, const Filters& filters, Seed seed);

// False for a temperature or a filter that is a constant, at which it does nothing.
bool may_set(const Program& program, const Node& draw, action::Draw::Argument filter);

// The logits, with -inf where a filter cuts.
Value truncated(Value logits, const Filters& filters);

// Those over the temperature. Their softmax is what a draw goes by.
Value filtered(Value logits, const Filters& filters);

}  // namespace rowjit::detail
