#pragma once

#include <atomic>
#include <optional>

#include "jit/disk_cache.hpp"
#include "runtime/spec.hpp"

namespace rowjit::detail {

// NVRTC behind a Runtime's disk cache.
class Compiler {
 public:
  explicit Compiler(const RuntimeOptions& options);

  DiskCache::Result compile(const Blueprint& blueprint) const;

  // Null without a disk cache.
  const std::filesystem::path* cache_dir() const { return disk_ ? &disk_->dir() : nullptr; }
  void warn(std::string_view message) const { warn_(message); }

 private:
  Warn warn_;
  std::optional<DiskCache> disk_;
  mutable std::atomic<bool> owes_warning_of_no_folder_ = false;
};

}  // namespace rowjit::detail
