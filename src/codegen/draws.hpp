// Writes a draw, of templates/rowjit/draw.cuh.
#pragma once

#include "codegen/passes.hpp"

namespace rowjit::detail {

void write_draw(const Schedule& schedule, const KernelPlan& plan, NodeId id,
                Expressions& expressions, Passes& passes, Lines& out);

}  // namespace rowjit::detail
