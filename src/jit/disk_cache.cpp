#include "jit/disk_cache.hpp"

#include <utility>

#include "jit/file_lock.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace rowjit::detail {
namespace {

namespace fs = std::filesystem;

// Many times what a compilation takes, even on a crowded machine.
constexpr std::chrono::seconds lock_patience{10};

struct Lookup {
  std::optional<Entry> entry{};
  std::string problem{};  // of a file that is there
};

Lookup look_up(const fs::path& file, const CacheKey& key) {
  std::error_code unreachable;
  if (!fs::is_regular_file(file, unreachable)) return {};
  try {
    return {decode_entry(key, read_file(file, max_entry_bytes))};
  } catch (const Error& error) {
    return {std::nullopt, error.what()};
  }
}

}  // namespace

DiskCache::DiskCache(fs::path dir, Warn warn) : dir_(std::move(dir)), warn_(std::move(warn)) {}

DiskCache::Result DiskCache::get(const CacheKey& key, const std::function<Entry()>& build) const {
  const fs::path file = dir_ / key.file_name();
  if (Lookup found = look_up(file, key); found.entry) return {std::move(*found.entry), true};

  std::error_code shows_when_writing;
  fs::create_directories(dir_, shows_when_writing);
  const FileLock lock(file.string().append(FileLock::suffix), lock_patience);
  Lookup found = look_up(file, key);
  if (found.entry) return {std::move(*found.entry), true};
  if (!found.problem.empty()) {
    warn_(formatted("compiling {} again: {}", file.string(), found.problem));
  }

  Entry entry = build();
  try {
    // No fsync: if a crash tears the entry, its checksum shows that.
    PendingFile(file, encode_entry(key, entry)).commit();
  } catch (const Error& error) {
    if (!has_warned_of_writing_.exchange(true)) {
      warn_(formatted("new kernels stay in memory only: {}", error.what()));
    }
  }
  return {std::move(entry), false};
}

}  // namespace rowjit::detail
