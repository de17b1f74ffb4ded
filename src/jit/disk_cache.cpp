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

// So many processes can each use up their allowance, and the folder is still within its limit.
constexpr std::uint64_t most_writers = 64;

}  // namespace

DiskCache::DiskCache(CacheSettings settings, const Reporter& reporter)
    : settings_(std::move(settings)), reporter_(reporter) {}

std::vector<fs::path> DiskCache::folders() const {
  std::vector<fs::path> usable;
  for (const fs::path& dir : settings_.read_only_dirs) {
    if (is_usable(dir)) {
      usable.push_back(dir);
    } else {
      reporter_.warn_once(dir, formatted("there is no cache folder {}", dir.string()));
    }
  }
  const auto& writable = settings_.writable_dir;
  if (writable && is_usable(*writable)) usable.push_back(*writable);
  return usable;
}

bool DiskCache::is_usable(const fs::path& dir) const {
  struct stat status {};
  if (stat(dir.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return false;
  const std::string others = settings_.trusts_others ? "" : other_writers(dir, status);
  if (others.empty()) return true;
  reporter_.warn_once(dir, formatted("not using the cache folder {}, because {} could write to it; "
                                     "change that, or set ROWJIT_TRUST_SHARED_CACHE=1",
                                     dir.string(), others));
  return false;
}

DiskCache::Lookup DiskCache::look_up(const fs::path& dir, const CacheKey& key) const {
  const fs::path file = dir / key.file_name();
  std::error_code unreachable;
  if (!fs::is_regular_file(file, unreachable)) return {};
  try {
    Entry entry = decode_entry(key, read_trusted(file, max_entry_bytes, settings_.trusts_others));
    // Eviction goes by this time. Many file systems do not keep that of the last read.
    if (dir == settings_.writable_dir) utimensat(AT_FDCWD, file.c_str(), nullptr, 0);
    reporter_.log("read {}, from {}", entry.description, file.string());
    return {std::move(entry)};
  } catch (const Error& error) {
    const bool was_evicted = !fs::exists(file, unreachable);
    return {std::nullopt, was_evicted ? "" : formatted("{}: {}", file.string(), error.what())};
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
  if (!dir) return {key, build(), false};

  make_folders(*dir, own_folder_mode);
  if (!is_usable(*dir)) {
    reporter_.warn_once(
        *dir,
        formatted("new kernels stay in memory only: cannot make the folder {}", dir->string()));
    return {key, build(), false};
  }
  const FileLock lock((*dir / key.file_name()).concat(FileLock::suffix), lock_patience);
  Lookup found = look_up(*dir, key);
  if (found.entry) return {key, std::move(*found.entry), true};
  if (!found.problem.empty()) reporter_.warn("compiling again in place of " + found.problem);
  Entry entry = build();
  store(key, entry);
  return {key, std::move(entry), false};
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

void DiskCache::store(const CacheKey& key, const Entry& entry) const {
  const fs::path& dir = settings_.writable_dir.value();
  const std::string bytes = encode_entry(key, entry);
  try {
    // No fsync: if a crash tears the entry, its checksum shows that.
    PendingFile(dir / key.file_name(), bytes, file_mode_in(dir)).commit();
  } catch (const Error& error) {
    return reporter_.warn_once(dir, formatted("new kernels stay in memory only: {}", error.what()));
  }
  try {
    if (settings_.max_bytes > 0) keep_to_limit(bytes.size());
  } catch (const Error& error) {
    reporter_.warn_once("eviction", formatted("the cache may outgrow its limit: {}", error.what()));
  }
}

// Listing a large folder takes about as long as compiling, so it is done only as often as needed.
void DiskCache::keep_to_limit(std::uint64_t added_bytes) const {
  const fs::path& dir = settings_.writable_dir.value();
  std::unique_lock lock(mutex_);
  if (added_bytes <= allowance_) {
    allowance_ -= added_bytes;
    return;
  }
  const Eviction eviction = evict(dir, settings_.max_bytes);
  allowance_ = (settings_.max_bytes - eviction.bytes_left) / most_writers;
  lock.unlock();
  if (eviction.removed_entries == 0) return;
  reporter_.log("evicted {} from {}",
                counted(static_cast<std::int64_t>(eviction.removed_entries), "kernel"),
                dir.string());
}

}  // namespace rowjit::detail
