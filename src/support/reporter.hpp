// Where a Runtime's warnings and its log go.
#pragma once

#include <functional>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "support/format.hpp"

namespace rowjit::detail {

class Reporter {
 public:
  using Listener = std::function<void(std::string_view)>;

  // `on_log` may be empty.
  Reporter(Listener on_warning, Listener on_log)
      : on_warning_(std::move(on_warning)), on_log_(std::move(on_log)) {}

  void warn(std::string_view message) const { on_warning_(message); }

  // For trouble that every kernel would meet again.
  void warn_once(const std::string& topic, std::string_view message) const {
    if (const std::lock_guard lock(mutex_); !topics_.insert(topic).second) return;
    warn(message);
  }

  template <class... Args>
  void log(fmt::format_string<Args...> format, Args&&... args) const {
    if (on_log_) on_log_(formatted(format, std::forward<Args>(args)...));
  }

 private:
  Listener on_warning_;
  Listener on_log_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> topics_;
};

}  // namespace rowjit::detail
