#pragma once

#include "codegen/passes.hpp"

namespace rowjit::detail {

// Writes the work of a selection, a scatter, or a reduction by group whose results are kept.
void write_kept(const Schedule& schedule, const KernelPlan& plan, NodeId id,
                Expressions& expressions, Passes& passes, Lines& out);

}  // namespace rowjit::detail
