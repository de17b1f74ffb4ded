// The operators and functions of formulas, but for those of parts.hpp and draws.hpp, and the sums
// over rows.
#pragma once

#include <string>
#include <vector>

#include "ir/builder.hpp"
#include "lang/syntax.hpp"

namespace rowjit::detail {

// Throws a FormulaFault if there is no such function, or if it does not take these arguments.
Value call_function(const Piece& call, const std::vector<Value>& arguments);

// Whether it looks at other columns than its own. Throws as call_function does for a wrong name,
// count of arguments or by=.
bool runs_along_row(const Piece& call);

}  // namespace rowjit::detail
