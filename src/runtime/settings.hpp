// RuntimeOptions, completed from the environment.
#pragma once

#include <filesystem>

#include "jit/compiler.hpp"
#include "rowjit/runtime.hpp"

namespace rowjit::detail {

// Its paths are absolute, since the process may change its working folder later.
struct Settings : CompilerSettings {
  // Throws for an option or a variable that makes no sense.
  static Settings of(const RuntimeOptions& options);

  Reporter::Listener on_warning{};
  Reporter::Listener on_log{};
  bool dependent_launch = false;
  bool batch_invariant = false;
  std::optional<bool> width_ranges{};
  std::filesystem::path record_to{};
};

}  // namespace rowjit::detail
