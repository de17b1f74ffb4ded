#pragma once

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "support/format.hpp"

namespace rowjit::tools {

template <class... Args>
void print(std::FILE* file, fmt::format_string<Args...> format, Args&&... args) {
  const std::string text = formatted(format, std::forward<Args>(args)...);
  if (std::fwrite(text.data(), 1, text.size(), file) != text.size()) {
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
  }
}

template <class... Args>
void print(fmt::format_string<Args...> format, Args&&... args) {
  tools::print(stdout, format, std::forward<Args>(args)...);
}

}  // namespace rowjit::tools
