// What the operations with a rotary position embedding have in common.
#pragma once

#include "call/operation.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {

inline Value rotated(ProgramBuilder& p, Value x, Value cos, Value sin) {
  const Size pairs = cos.width();
  const bool is_interleaved = p.has("interleaved");
  std::vector<action::Slice> places{{Size(0), is_interleaved ? 2 : 1},
                                    {is_interleaved ? Size(1) : pairs, is_interleaved ? 2 : 1}};
  const Value a = slice(x, places[0], pairs);
  const Value b = slice(x, places[1], pairs);
  std::vector parts{a * cos - b * sin, b * cos + a * sin};
  if (const Size rest = x.width() - pairs * 2; rest != Size(0)) {
    places.push_back({pairs * 2, 1});
    parts.push_back(slice(x, places.back(), rest));
  }
  return join(parts, places, x.width());
}

inline void require_whole_pairs(const Operation& operation, std::int64_t cols,
                                std::int64_t unrotated) {
  if (cols > unrotated && (cols - unrotated) % 2 == 0) return;
  reject("{}: a row has {} and unrotated is {}; the rest must be an even number, at least 2",
         operation.name, counted(cols, "column"), unrotated);
}

inline Operand unrotated_operand() {
  return with_range(0, max_cols - 2,
                    compiled_input("unrotated", 0, "how many last columns pass unchanged"));
}

inline Operand interleaved_operand() {
  return switch_input("interleaved", "pairs neighbours, and not the two halves");
}

}  // namespace rowjit::detail
