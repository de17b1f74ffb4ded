// Work on a cache folder as a whole. rowjit/cache.hpp has the public part.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace rowjit::detail {

// The versions of NVRTC that built the folder's entries. Throws if it cannot be listed.
std::vector<std::string> compilers_in(const std::filesystem::path& dir);

struct Eviction {
  std::uint64_t removed_entries = 0;
  std::uint64_t bytes_left = 0;
};

// If the entries take more than `max_bytes`, removes those that were used longest ago.
Eviction evict(const std::filesystem::path& dir, std::uint64_t max_bytes);

}  // namespace rowjit::detail
