#pragma once

#include "codegen/lines.hpp"
#include "plan/planner.hpp"

namespace rowjit::detail {

// The kernel that does the work on the rows.
void write_row_kernel(const Program& program, std::int64_t cols, const KernelPlan& plan,
                      const std::string& entry, Lines& out);

}  // namespace rowjit::detail
