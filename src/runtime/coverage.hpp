// Every kernel that a request can come to need, found with no GPU.
#pragma once

#include <vector>

#include "runtime/compiled_kernel.hpp"

namespace rowjit::detail {

// For each row regime and alignment class, unless the request names one. With them come the plans
// that the compiler's folders have tuned for them, on any GPU.
std::vector<Spec> variants_of(Request request, const Compiler& compiler);

// The kernel, and then those for GPUs that can schedule only smaller clusters.
std::vector<CompiledKernel> with_fallbacks(const Spec& spec, const Compiler& compiler);

}  // namespace rowjit::detail
