#pragma once

#include "plan/planner.hpp"

namespace rowjit::detail {

// Unrolled code, and so compile time, grows with this.
constexpr int max_vectors_per_thread = 64;

int widest_vector(const Program& program, const Problem& problem);

// The problem's class, for vectors of this width.
Alignment alignment_for(const Problem& problem, int width);

// Throws, naming the choice, if one is impossible whatever the rest of the plan is.
void require_valid_choices(const Program& program, const Problem& problem);

// The part of that which looks at one choice at a time.
void require_each_valid(const Program& program, const Problem& problem);

}  // namespace rowjit::detail
