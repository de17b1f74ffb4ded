// fmt, with its definitions compiled once. As a header-only library it would double the time that
// each file takes to build, and as a linked one it would reach rowjit's users.
#pragma once

// Its assertions would call into those definitions.
#define FMT_ASSERT(condition, message) static_cast<void>(sizeof(condition))
#include <fmt/core.h>

#include <string>

namespace rowjit {
namespace detail {

std::string format_arguments(fmt::string_view format, fmt::format_args arguments);

}  // namespace detail

template <class... Args>
std::string formatted(fmt::format_string<Args...> format, Args&&... args) {
  return detail::format_arguments(format, fmt::make_format_args(args...));
}

}  // namespace rowjit
