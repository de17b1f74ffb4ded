// Work on a cache folder as a whole. rowjit/cache.hpp has the public part.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace rowjit::detail {

// The versions of NVRTC that built the folder's entries. Throws if it cannot be listed.
std::vector<std::string> compilers_in(const std::filesystem::path& dir);

// If the entries take more than `max_bytes`, removes those that were used longest ago, and gives
// their number. What killed processes left goes too. Throws if too much stays.
std::uint64_t evict(const std::filesystem::path& dir, std::uint64_t max_bytes);

}  // namespace rowjit::detail
