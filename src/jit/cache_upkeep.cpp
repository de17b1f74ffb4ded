#include "jit/cache_upkeep.hpp"

#include <algorithm>
#include <chrono>
#include <set>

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
  fs::file_time_type used;
  bool is_entry;
};

std::vector<OwnFile> own_files(const fs::path& dir) {
  std::vector<OwnFile> files;
  for (const fs::path& path : detail::list_folder(dir)) {
    const std::string name = path.filename();
    const auto key = detail::CacheKey::in_file_name(name);
    if (!key) continue;
    const std::string ending = name.substr(key->file_name().size());
    const bool is_own = ending.empty() || ending == detail::FileLock::suffix ||
                        detail::PendingFile::is_ending(ending);
    std::error_code has_no_size;
    std::error_code vanished;
    OwnFile file{path, *key, fs::file_size(path, has_no_size), fs::last_write_time(path, vanished),
                 ending.empty()};
    if (is_own && !has_no_size && !vanished) files.push_back(std::move(file));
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
  return fs::file_time_type::clock::now() - file.used > leftover_age;
}

// False if another process was quicker.
bool remove_own(const OwnFile& file) {
  std::error_code error;
  const bool was_there = fs::remove(file.path, error);
  if (error)
    detail::fail(ErrorKind::io, "cannot remove {}: {}", file.path.string(), error.message());
  return was_there;
}

template <class Condemn>
Removed remove_entries(const fs::path& dir, Condemn condemn) {
  Removed removed;
  for (const OwnFile& file : own_files(dir)) {
    if (!(file.is_entry ? condemn(file) : is_leftover(file))) continue;
    if (!remove_own(file)) continue;
    ++removed.files;
    removed.bytes += file.bytes;
  }
  return removed;
}

}  // namespace

std::vector<std::string> detail::compilers_in(const fs::path& dir) {
  std::set<std::string> versions;
  for (const fs::path& path : list_folder(dir)) {
    if (const auto key = CacheKey::in_file_name(path.filename().native()))
      versions.insert(key->compiler);
  }
  return {versions.begin(), versions.end()};
}

std::uint64_t detail::evict(const fs::path& dir, std::uint64_t max_bytes) {
  std::vector<OwnFile> files = own_files(dir);
  std::uint64_t bytes = 0;
  for (const OwnFile& file : files) {
    std::error_code is_anothers;
    if (file.is_entry) bytes += file.bytes;
    if (!file.is_entry && is_leftover(file)) fs::remove(file.path, is_anothers);
  }
  if (bytes <= max_bytes) return 0;

  std::erase_if(files, [](const OwnFile& file) { return !file.is_entry; });
  std::ranges::sort(files, {}, &OwnFile::used);
  std::uint64_t removed = 0;
  std::string trouble;
  for (const OwnFile& entry : files) {
    // Room for the next few is made at once, but not at the cost of the newest.
    if (bytes <= max_bytes - (&entry == &files.back() ? 0 : max_bytes / 8)) break;
    try {
      removed += remove_own(entry) ? 1 : 0;
      bytes -= entry.bytes;
    } catch (const Error& error) {
      trouble = error.what();
    }
  }
  if (bytes > max_bytes) fail(ErrorKind::io, "{}", trouble);
  return removed;
}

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
