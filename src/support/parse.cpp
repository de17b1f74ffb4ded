#include "support/parse.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {

std::size_t index_of_name(std::string_view what, std::string_view name,
                          const std::vector<std::string>& known) {
  const auto found = std::ranges::find(known, name);
  if (found == known.end()) reject("{}", unknown_name(what, name, known));
  return static_cast<std::size_t>(found - known.begin());
}

bool parse_flag(std::string_view what, std::string_view text) {
  constexpr std::array<std::string_view, 8> words{"0",  "1",   "false", "true",
                                                  "no", "yes", "off",   "on"};
  const auto* const word = std::ranges::find(words, lowercase(text));
  if (word == words.end()) reject("{} must be 1, true, 0 or false, not {}", what, quote(text));
  return (word - words.begin()) % 2 == 1;
}

std::uint64_t parse_bytes(std::string_view what, std::string_view text) {
  double count = -1;
  const char* const end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  std::string unit = lowercase(text.substr(end - text.data()));
  std::erase(unit, ' ');
  for (const std::string prefix : {"", "k", "m", "g", "t"}) {
    const bool matches = unit == prefix || unit == prefix + "b" || unit == prefix + "ib";
    if (matches && count >= 0 && count < 0x1p63)
      return static_cast<std::uint64_t>(std::ceil(count));
    count *= 1024;
  }
  reject("{} must be a size such as 4096, 500M or 2GiB, not {}", what, quote(text));
}

std::vector<std::filesystem::path> parse_paths(std::string_view text) {
  std::vector<std::filesystem::path> paths;
  while (!text.empty()) {
    const std::string_view part = text.substr(0, text.find(':'));
    if (!part.empty()) paths.emplace_back(part);
    text.remove_prefix(std::min(part.size() + 1, text.size()));
  }
  return paths;
}

}  // namespace rowjit::detail
