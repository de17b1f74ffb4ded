// Gives a Runtime its cubins: from memory, else from disk, else from NVRTC. One kernel compiles
// once, and different kernels compile at the same time.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/recorder.hpp"
#include "runtime/settings.hpp"
#include "runtime/spec.hpp"

namespace rowjit::detail {

class Compiler {
 public:
  using Result = std::shared_ptr<const DiskCache::Result>;

  explicit Compiler(const RuntimeOptions& options);

  // It stays in memory for as long as someone holds it.
  Result compile(const Blueprint& blueprint) const;

  // Notes that this kernel was asked for, if the settings name a manifest.
  void record(const Spec& spec) const;

  const Settings& settings() const { return settings_; }
  const Reporter& reporter() const { return reporter_; }
  const DiskCache& disk() const { return disk_; }
  Counters counters() const;

 private:
  struct Slot {
    std::mutex compiling;
    Result::weak_type result;
  };

  DiskCache::Result read_or_refuse(const Spec& spec, const std::string& digest) const;
  DiskCache::Result read_or_compile(const Blueprint& blueprint, const CompileJob& job,
                                    const std::string& digest) const;

  Settings settings_;
  Reporter reporter_;
  DiskCache disk_;
  std::optional<Recorder> recorder_;

  mutable std::mutex mutex_;
  mutable std::map<std::string, Slot> slots_;  // by digest
  mutable Counters counters_;
};

}  // namespace rowjit::detail
