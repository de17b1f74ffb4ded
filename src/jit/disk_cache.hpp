// Cubins on disk, shared by any number of threads and processes.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>

#include "jit/cache_entry.hpp"

namespace rowjit::detail {

using Warn = std::function<void(std::string_view)>;

// No fault of the file system makes a request fail: it only costs a compilation and a warning.
class DiskCache {
 public:
  struct Result {
    Entry entry;
    bool from_disk;
  };

  DiskCache(std::filesystem::path dir, Warn warn);

  const std::filesystem::path& dir() const { return dir_; }
  Result get(const CacheKey& key, const std::function<Entry()>& build) const;

 private:
  std::filesystem::path dir_;
  Warn warn_;
  mutable std::atomic<bool> has_warned_of_writing_ = false;
};

}  // namespace rowjit::detail
