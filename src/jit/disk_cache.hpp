// Cubins on disk, shared by any number of threads and processes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "jit/cache_entry.hpp"
#include "support/reporter.hpp"

namespace rowjit::detail {

struct CacheSettings {
  std::vector<std::filesystem::path> read_only_dirs{};
  std::optional<std::filesystem::path> writable_dir{};
  std::uint64_t max_bytes = 0;  // of the writable one; 0 is no limit
  bool trusts_others = false;
};

// No fault of the file system makes a request fail: it only costs a compilation and a warning.
class DiskCache {
 public:
  struct Result {
    CacheKey key;
    Entry entry;
    bool from_disk;
    bool is_stored = from_disk;  // and not only in memory
  };

  // The reporter must outlive it.
  DiskCache(CacheSettings settings, const Reporter& reporter);

  // Those that exist and are trusted, in the order in which they are searched.
  std::vector<std::filesystem::path> folders() const;

  // Has `build` make the entry if no folder has it, and stores that.
  Result get(const CacheKey& key, const std::function<Entry()>& build) const;

  // Whichever NVRTC built it: the newest up to `newest_major` if there is a choice.
  std::optional<Result> find_any(const std::string& digest, int newest_major) const;

 private:
  struct Lookup {
    std::optional<Entry> entry{};
    std::string problem{};  // of a file that is there
  };

  // Makes the writable folder. Warns if it cannot be used.
  bool prepare(const std::filesystem::path& dir) const;

  Lookup look_up(const std::filesystem::path& dir, const CacheKey& key) const;
  std::optional<Result> find(const std::filesystem::path& dir, const CacheKey& key) const;
  std::vector<std::string> list_compilers() const;
  bool store(const CacheKey& key, const Entry& entry) const;
  void keep_to_limit(std::uint64_t added_bytes) const;

  CacheSettings settings_;
  const Reporter& reporter_;

  mutable std::mutex mutex_;
  mutable std::vector<std::string> compilers_;  // at the last listing, newest first
  mutable std::uint64_t allowance_ = 0;         // bytes that may be added before the next eviction
};

}  // namespace rowjit::detail
