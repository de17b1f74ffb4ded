#pragma once

#include <nlohmann/json.hpp>

#include "cli/kernel_options.hpp"
#include "rowjit/runtime.hpp"

namespace rowjit::tools {

// Ends a line of results.
inline std::string variant_note(const std::string& variant) {
  return variant.empty() ? "" : "  [" + variant + "]";
}

// What `explain` and `bench` report of a kernel.
inline nlohmann::ordered_json kernel_json(const Request& request, const Kernel& kernel) {
  nlohmann::ordered_json tensors;
  for (const Operand& operand : operands_of(request)) {
    if (!operand.is_number()) tensors[operand.name] = name_of(operand.dtype.value());
  }
  const Plan& plan = kernel.plan();
  return {
      {"op", op_name(request)},
      {"cols", request.cols},
      {"dtype", name_of(request.dtype)},
      {"tensors", tensors},
      {"arch", kernel.arch()},
      {"batch_invariant", request.batch_invariant},
      {"alignment", name_of(plan.alignment)},
      {"storage", name_of(plan.storage)},
      {"vector_width", plan.vector_width},
      {"vectors_per_thread", plan.vectors_per_thread},
      {"threads_per_row", plan.threads_per_row},
      {"rows_per_block", plan.rows_per_block},
      {"cluster", plan.cluster},
      {"blocks_per_sm", plan.blocks_per_sm},
      {"tiles", plan.tiles},
      {"registers", kernel.resources().registers},
      {"shared_bytes", kernel.resources().shared_bytes},
      {"spill_bytes", kernel.resources().spill_bytes},
  };
}

}  // namespace rowjit::tools
