// Looking after a disk cache. These functions touch only files that rowjit names.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace rowjit {

#pragma GCC visibility push(default)

// $ROWJIT_CACHE_DIR, else $XDG_CACHE_HOME/rowjit, else $HOME/.cache/rowjit, else none.
std::optional<std::filesystem::path> default_cache_dir();

struct CacheEntry {
  std::filesystem::path file{};
  std::uint64_t bytes = 0;
  std::string description{};
  std::string compiler{};   // the version of NVRTC that built it
  std::string problem{};    // why it cannot be used; empty if it is sound
  bool is_damaged = false;  // and not merely unreadable
};

// Reads and verifies every entry.
std::vector<CacheEntry> list_cache(const std::filesystem::path& dir);

struct Removed {
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;
};

// Removes damaged entries, and what killed processes left behind.
Removed prune_cache(const std::filesystem::path& dir);

// Removes sound entries too.
Removed clear_cache(const std::filesystem::path& dir);

#pragma GCC visibility pop

}  // namespace rowjit
