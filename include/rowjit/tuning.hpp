// Plans that replace the default on one model of GPU. `rowjit tune` finds them.
#pragma once

#include <filesystem>
#include <string_view>

#include "rowjit/request.hpp"

namespace rowjit {

#pragma GCC visibility push(default)

// Has Runtimes with this cache folder use the pins of `request` for its kernel, on GPUs that the
// driver calls `gpu`. A request without pins brings back the default. It takes effect in Runtimes
// that have not launched that kernel yet.
void store_tuned_plan(const std::filesystem::path& cache_dir, std::string_view gpu,
                      const Request& request);

#pragma GCC visibility pop

}  // namespace rowjit
