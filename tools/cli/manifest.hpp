#pragma once

#include <vector>

#include "cli/kernel_options.hpp"

namespace rowjit::tools {

// The kernels that `kernel` lists, or those of the manifest that it names in place of an operation.
// Throws, naming the place, unless every one is valid.
std::vector<KernelChoice> listed_kernels(const KernelOptions& kernel);

}  // namespace rowjit::tools
