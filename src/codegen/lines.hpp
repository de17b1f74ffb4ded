#pragma once

#include <string>
#include <utility>

#include "support/format.hpp"

namespace rowjit::detail {

// Source text that keeps its own indentation.
class Lines {
 public:
  template <class... Args>
  void add(fmt::format_string<Args...> format, Args&&... args) {
    text_.append(2 * depth_, ' ');
    text_ += formatted(format, std::forward<Args>(args)...);
    text_ += '\n';
  }

  // Adds a line and indents those after it, until close.
  template <class... Args>
  void open(fmt::format_string<Args...> format, Args&&... args) {
    add(format, std::forward<Args>(args)...);
    ++depth_;
  }

  template <class... Args>
  void close(fmt::format_string<Args...> format, Args&&... args) {
    --depth_;
    add(format, std::forward<Args>(args)...);
  }

  void blank() { text_ += '\n'; }

  void heading(std::string_view title) {
    if (!text_.ends_with("{\n")) blank();
    add("// {}", title);
  }

  std::string text() && { return std::move(text_); }

 private:
  std::string text_;
  std::size_t depth_ = 0;
};

}  // namespace rowjit::detail
