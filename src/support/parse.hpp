// The values of settings, as people type them. Each function throws, naming `what`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace rowjit::detail {

// 1, true, yes or on, and their opposites, in either case.
bool parse_flag(std::string_view what, std::string_view text);

// Such as 4096, 500M or 1.5GiB. The units are powers of 1024.
std::uint64_t parse_bytes(std::string_view what, std::string_view text);

// Between colons, as in $PATH. Empty parts are dropped.
std::vector<std::filesystem::path> parse_paths(std::string_view text);

}  // namespace rowjit::detail
