// A cache holds code that the GPU will run, so it matters who could have written it.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <string>

namespace rowjit::detail {

// Of what rowjit makes in a cache that is not shared, whatever the umask would allow.
constexpr mode_t own_folder_mode = 0755;
constexpr mode_t own_file_mode = 0644;

// Who could write to it besides this user and root, such as "everyone". Empty if nobody could.
std::string other_writers(const std::filesystem::path& path, const struct stat& status);

// Why a folder cannot be used as a cache; empty if it can.
std::string obstacle_at(const std::filesystem::path& dir, bool trusts_others);

// As read_file, but unless `trusts_others` it also throws if the file has other writers. That holds
// even if someone swaps a folder on the way to it.
std::string read_trusted(const std::filesystem::path& path, std::uint64_t most_bytes,
                         bool trusts_others);

// For a new folder in a cache: writable by whoever can write to the cache. A file gets the same
// without the bits for searching.
mode_t folder_mode_in(const std::filesystem::path& cache_dir);
mode_t file_mode_in(const std::filesystem::path& cache_dir);

}  // namespace rowjit::detail
