// RuntimeOptions, completed from the environment.
#pragma once

#include <filesystem>

#include "jit/disk_cache.hpp"
#include "rowjit/runtime.hpp"

namespace rowjit::detail {

// Its paths are absolute, since the process may change its working folder later.
struct Settings {
  // Throws for an option or a variable that makes no sense.
  static Settings of(const RuntimeOptions& options);

  Reporter::Listener on_warning{};
  Reporter::Listener on_log{};
  CacheSettings cache{};
  bool lacks_cache_dir = false;  // although a disk cache is wanted
  bool cache_only = false;
  bool dependent_launch = false;
  bool batch_invariant = false;
  std::filesystem::path record_to{};
  std::filesystem::path line_info_dir{};
};

}  // namespace rowjit::detail
