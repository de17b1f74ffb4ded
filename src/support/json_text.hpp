#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace rowjit::detail {

constexpr std::uint64_t max_manifest_bytes = 16 << 20;

// Parses a file that a person may have edited: comments, a byte order mark and UTF-16 are fine.
// Throws for a key that is given twice, and for deep nesting.
nlohmann::json parse_json(const std::string& bytes);

}  // namespace rowjit::detail
