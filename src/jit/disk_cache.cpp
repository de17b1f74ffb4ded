#include "jit/disk_cache.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "jit/cache_upkeep.hpp"
#include "jit/file_lock.hpp"
#include "jit/trust.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

namespace fs = std::filesystem;

// Many times what a compilation takes, even on a crowded machine.
constexpr std::chrono::seconds lock_patience{10};

// Eviction keeps this part of the limit free. So many processes can each add their share of it
// without listing the folder, and that is still within its limit.
constexpr std::uint64_t reserve_divisor = 32;
constexpr std::uint64_t most_writers = 64;

std::uint64_t reserve_of(std::uint64_t max_bytes) { return max_bytes / reserve_divisor; }

bool is_missing(const fs::path& dir) {
  std::error_code error;
  return fs::status(dir, error).type() == fs::file_type::not_found;
}

}  // namespace

DiskCache::DiskCache(CacheSettings settings, const Reporter& reporter)
    : settings_(std::move(settings)), reporter_(reporter) {}

std::vector<fs::path> DiskCache::folders() const {
  std::vector<fs::path> usable;
  const auto consider = [&](const fs::path& dir) {
    const std::string obstacle = obstacle_at(dir, settings_.trusts_others);
    if (obstacle.empty()) return usable.push_back(dir);
    reporter_.warn_once(dir,
                        formatted("not using the cache folder {}: {}", dir.string(), obstacle));
  };
  std::ranges::for_each(settings_.read_only_dirs, consider);
  // That one is made at the first miss.
  if (const auto& dir = settings_.writable_dir; dir && !is_missing(*dir)) consider(*dir);
  return usable;
}

bool DiskCache::prepare(const fs::path& dir) const {
  try {
    make_folders(dir, own_folder_mode);
    const std::string obstacle = obstacle_at(dir, settings_.trusts_others);
    if (!obstacle.empty()) fail(ErrorKind::io, "cannot use {}: {}", dir.string(), obstacle);
    return true;
  } catch (const Error& error) {
    reporter_.warn_once(dir, formatted("new kernels stay in memory only: {}", error.what()));
    return false;
  }
}

DiskCache::Lookup DiskCache::look_up(const fs::path& dir, const CacheKey& key) const {
  const fs::path file = dir / key.file_name();
  try {
    if (!is_file(file)) return {};
    Entry entry = decode_entry(key, read_trusted(file, max_entry_bytes, settings_.trusts_others));
    // Eviction goes by this time. Many file systems do not keep that of the last read.
    if (dir == settings_.writable_dir) utimensat(AT_FDCWD, file.c_str(), nullptr, 0);
    reporter_.log("read {}, from {}", entry.description, file.string());
    return {std::move(entry)};
  } catch (const Error& error) {
    if (is_missing(file)) return {};  // it has just been evicted
    return {std::nullopt, formatted("{}: {}", file.string(), error.what())};
  }
}

std::optional<DiskCache::Result> DiskCache::find(const fs::path& dir, const CacheKey& key) const {
  Lookup found = look_up(dir, key);
  if (found.entry) return Result{key, std::move(*found.entry), true};
  if (!found.problem.empty()) reporter_.warn_once(found.problem, "not using " + found.problem);
  return std::nullopt;
}

DiskCache::Result DiskCache::get(const CacheKey& key, const std::function<Entry()>& build) const {
  const auto& dir = settings_.writable_dir;
  for (const fs::path& folder : folders()) {
    // Another process may be about to mend a bad entry in the writable folder.
    if (folder == dir) {
      if (auto entry = look_up(folder, key).entry) return {key, std::move(*entry), true};
    } else if (auto found = find(folder, key)) {
      return std::move(*found);
    }
  }
  if (!dir || !prepare(*dir)) return {key, build(), false};
  const FileLock lock((*dir / key.file_name()).concat(FileLock::suffix), lock_patience);
  Lookup found = look_up(*dir, key);
  if (found.entry) return {key, std::move(*found.entry), true};
  if (!found.problem.empty()) reporter_.warn("compiling again in place of " + found.problem);
  Entry entry = build();
  const bool is_stored = store(key, entry);
  return {key, std::move(entry), false, is_stored};
}

std::optional<DiskCache::Result> DiskCache::find_any(const std::string& digest,
                                                     int newest_major) const {
  const auto find_among = [&](std::vector<std::string> compilers) -> std::optional<Result> {
    // One that is too new comes last, so that loading it can say what is wrong.
    std::ranges::stable_partition(
        compilers, [&](const std::string& version) { return major_of(version) <= newest_major; });
    const std::vector<fs::path> dirs = folders();
    for (const std::string& compiler : compilers) {
      for (const fs::path& dir : dirs) {
        if (auto found = find(dir, {digest, compiler})) return found;
      }
    }
    return std::nullopt;
  };
  std::unique_lock lock(mutex_);
  std::vector<std::string> known = compilers_;
  lock.unlock();
  if (auto found = find_among(known)) return found;
  return find_among(list_compilers());
}

std::vector<std::string> DiskCache::list_compilers() const {
  std::vector<std::string> all;
  for (const fs::path& dir : folders()) {
    try {
      std::ranges::move(compilers_in(dir), std::back_inserter(all));
    } catch (const Error& error) {
      reporter_.warn_once(dir, error.what());
    }
  }
  std::ranges::sort(all, [](auto& a, auto& b) { return strverscmp(a.c_str(), b.c_str()) > 0; });
  all.erase(std::unique(all.begin(), all.end()), all.end());
  const std::lock_guard lock(mutex_);
  return compilers_ = all;
}

bool DiskCache::store(const CacheKey& key, const Entry& entry) const {
  const fs::path& dir = settings_.writable_dir.value();
  const std::string bytes = encode_entry(key, entry);
  const std::uint64_t limit = settings_.max_bytes;
  // It would push out all others, and then itself.
  if (limit > 0 && bytes.size() > limit - reserve_of(limit)) {
    reporter_.warn_once("size", formatted("a kernel of {} bytes stays in memory only: the cache's "
                                          "limit, ROWJIT_MAX_CACHE_BYTES, is {}",
                                          bytes.size(), limit));
    return false;
  }
  try {
    // No fsync: if a crash tears the entry, its checksum shows that.
    const mode_t mode = settings_.trusts_others ? file_mode_in(dir) : own_file_mode;
    PendingFile(dir / key.file_name(), bytes, mode).commit();
  } catch (const Error& error) {
    reporter_.warn_once(dir, formatted("new kernels stay in memory only: {}", error.what()));
    return false;
  }
  try {
    if (limit > 0) keep_to_limit(bytes.size());
  } catch (const Error& error) {
    reporter_.warn_once("eviction", formatted("the cache may outgrow its limit: {}", error.what()));
  }
  return true;
}

// Listing a large folder takes about as long as compiling, so it is done only as often as needed.
void DiskCache::keep_to_limit(std::uint64_t added_bytes) const {
  const fs::path& dir = settings_.writable_dir.value();
  std::unique_lock lock(mutex_);
  if (added_bytes <= allowance_) {
    allowance_ -= added_bytes;
    return;
  }
  const std::uint64_t reserve = reserve_of(settings_.max_bytes);
  const std::uint64_t evicted = evict(dir, settings_.max_bytes - reserve);
  allowance_ = reserve / most_writers;
  lock.unlock();
  if (evicted == 0) return;
  reporter_.log("evicted {} from {}", counted(static_cast<std::int64_t>(evicted), "kernel"),
                dir.string());
}

}  // namespace rowjit::detail
