#pragma once

#include <functional>

#include "codegen/lines.hpp"
#include "plan/planner.hpp"

namespace rowjit::detail {

// The kernel that does the work on the rows. `write_first` may give some blocks other work.
void write_row_kernel(
    const Schedule& schedule, const KernelPlan& plan, const std::string& entry, Lines& out,
    const std::function<void()>& write_first = [] {});

// How many columns the sums before this one have between them.
std::int64_t columns_before(const Schedule& schedule, NodeId sum);

}  // namespace rowjit::detail
