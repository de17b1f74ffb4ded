// Wording that messages share.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rowjit::detail {

std::string lowercase(std::string_view text);

// Windows tools often save text as UTF-16 with a byte order mark. Any other text stays as it is.
std::string as_utf8(std::string text);

std::string join(const std::vector<std::string>& parts, std::string_view separator);

// "a, b or c".
std::string alternatives(std::vector<std::string> parts);

// "1 row", "2 rows".
std::string counted(std::int64_t count, std::string_view noun);

// "(2, 3)".
std::string shape_text(std::span<const std::int64_t> shape);

// A user's text in quotes, cut short and with control characters escaped.
std::string quote(std::string_view text);

// "unknown dtype 'bf61'; did you mean 'bf16'?", or with all the names if none is near.
std::string unknown_name(std::string_view what, std::string_view name,
                         const std::vector<std::string>& known);

template <class Range>
std::vector<std::string> names_in(const Range& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const auto& item : items) names.emplace_back(item.name);
  return names;
}

}  // namespace rowjit::detail
