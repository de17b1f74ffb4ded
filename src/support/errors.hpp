#pragma once

#include <utility>

#include "rowjit/error.hpp"
#include "support/format.hpp"

namespace rowjit::detail {

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, formatted(format, std::forward<Args>(args)...));
}

// For a caller's mistake.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::invalid_argument, format, std::forward<Args>(args)...);
}

}  // namespace rowjit::detail
