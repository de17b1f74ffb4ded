// The values of settings, as people type them. A function that takes `what` names it if it throws.
#pragma once

#include <charconv>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowjit::detail {

// None unless all of the text is a number that fits.
template <class Number>
std::optional<Number> number_in(std::string_view text) {
  Number number{};
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  return error == std::errc{} && stop == end ? std::optional(number) : std::nullopt;
}

std::size_t index_of_name(std::string_view what, std::string_view name,
                          const std::vector<std::string>& known);

// 1, true, yes or on, and their opposites, in either case.
bool parse_flag(std::string_view what, std::string_view text);

// Such as 4096, 500M or 1.5GiB. The units are powers of 1024.
std::uint64_t parse_bytes(std::string_view what, std::string_view text);

// Between colons, as in $PATH. Empty parts are dropped.
std::vector<std::filesystem::path> parse_paths(std::string_view text);

}  // namespace rowjit::detail
