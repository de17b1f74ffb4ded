// Gives cubins: from memory, else from disk, else from NVRTC. One kernel compiles once, and
// different kernels compile at the same time.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "jit/disk_cache.hpp"

namespace rowjit::detail {

struct CompilerSettings {
  CacheSettings cache{};
  bool lacks_cache_dir = false;  // although a disk cache is wanted
  bool cache_only = false;
  std::filesystem::path line_info_dir{};
};

class Compiler {
 public:
  using Result = std::shared_ptr<const DiskCache::Result>;

  // Says what a new entry is. It is called only if the job has to be compiled.
  using Describe = std::function<std::string()>;

  // The reporter must outlive it.
  Compiler(const CompilerSettings& settings, const Reporter& reporter);

  // It stays in memory for as long as someone holds it. Null for a miss in cache-only mode.
  Result compile(const CompileJob& plain, const Describe& describe) const;

  // Whether the disk has it. That counts as neither a hit nor a miss.
  bool has(const CompileJob& plain) const;

  const DiskCache& disk() const { return disk_; }
  Counters counters() const;

 private:
  struct Slot {
    std::mutex compiling;
    Result::weak_type result;
  };

  std::optional<DiskCache::Result> read(const std::string& digest) const;
  DiskCache::Result read_or_compile(const CompileJob& job, const std::string& digest,
                                    const Describe& describe) const;

  CompilerSettings settings_;
  const Reporter& reporter_;
  DiskCache disk_;

  mutable std::mutex mutex_;
  mutable std::map<std::string, Slot> slots_;  // by digest
  mutable Counters counters_;
};

}  // namespace rowjit::detail
