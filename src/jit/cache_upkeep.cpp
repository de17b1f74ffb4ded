#include <algorithm>
#include <chrono>

#include "jit/cache_entry.hpp"
#include "jit/file_lock.hpp"
#include "rowjit/cache.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace rowjit {
namespace {

namespace fs = std::filesystem;

// A younger lock or temporary file may belong to a process that is at work.
constexpr std::chrono::minutes leftover_age{10};

struct OwnFile {
  fs::path path;
  detail::CacheKey key;
  std::uint64_t bytes;
  bool is_entry;
};

std::vector<OwnFile> own_files(const fs::path& dir) {
  std::vector<OwnFile> files;
  std::error_code error;
  for (fs::directory_iterator at(dir, error), end; !error && at != end; at.increment(error)) {
    const std::string name = at->path().filename();
    const auto key = detail::CacheKey::in_file_name(name);
    std::error_code vanished;
    const std::uint64_t bytes = at->file_size(vanished);
    if (!key || vanished) continue;
    const bool is_entry = name == key->file_name();
    if (is_entry || name.ends_with(detail::FileLock::suffix) ||
        name.ends_with(detail::PendingFile::suffix)) {
      files.push_back({at->path(), *key, bytes, is_entry});
    }
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    detail::fail(ErrorKind::io, "cannot list {}: {}", dir.string(), error.message());
  }
  return files;
}

CacheEntry inspect(const OwnFile& file) {
  CacheEntry entry{.file = file.path, .bytes = file.bytes, .compiler = file.key.compiler};
  try {
    const std::string bytes = detail::read_file(file.path, detail::max_entry_bytes);
    entry.is_damaged = true;
    entry.description = detail::decode_entry(file.key, bytes).description;
    entry.is_damaged = false;
  } catch (const Error& error) {
    entry.problem = error.what();
  }
  return entry;
}

bool is_leftover(const OwnFile& file) {
  std::error_code vanished;
  const auto written = fs::last_write_time(file.path, vanished);
  return !vanished && fs::file_time_type::clock::now() - written > leftover_age;
}

template <class Condemn>
Removed remove_entries(const fs::path& dir, Condemn condemn) {
  Removed removed;
  for (const OwnFile& file : own_files(dir)) {
    if (!(file.is_entry ? condemn(file) : is_leftover(file))) continue;
    std::error_code error;
    if (fs::remove(file.path, error)) {
      ++removed.files;
      removed.bytes += file.bytes;
    } else if (error) {
      detail::fail(ErrorKind::io, "cannot remove {}: {}", file.path.string(), error.message());
    }
  }
  return removed;
}

}  // namespace

std::optional<fs::path> default_cache_dir() {
  if (fs::path dir = detail::environment("ROWJIT_CACHE_DIR"); !dir.empty()) return dir;
  // The XDG specification has a relative path ignored.
  if (const fs::path xdg = detail::environment("XDG_CACHE_HOME"); xdg.is_absolute()) {
    return xdg / "rowjit";
  }
  if (const fs::path home = detail::environment("HOME"); !home.empty()) {
    return home / ".cache" / "rowjit";
  }
  return std::nullopt;
}

std::vector<CacheEntry> list_cache(const fs::path& dir) {
  std::vector<CacheEntry> entries;
  for (const OwnFile& file : own_files(dir)) {
    if (file.is_entry) entries.push_back(inspect(file));
  }
  std::ranges::sort(entries, [](const CacheEntry& a, const CacheEntry& b) {
    return std::tie(a.description, a.file) < std::tie(b.description, b.file);
  });
  return entries;
}

Removed prune_cache(const fs::path& dir) {
  return remove_entries(dir, [](const OwnFile& file) { return inspect(file).is_damaged; });
}

Removed clear_cache(const fs::path& dir) {
  return remove_entries(dir, [](const OwnFile&) { return true; });
}

}  // namespace rowjit
