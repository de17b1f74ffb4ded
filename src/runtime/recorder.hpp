// Adds entries to a manifest, which other processes may be adding to as well.
#pragma once

#include <filesystem>
#include <mutex>
#include <set>
#include <string>

#include "support/reporter.hpp"

namespace rowjit::detail {

class Recorder {
 public:
  // The reporter must outlive it.
  Recorder(std::filesystem::path file, const Reporter& reporter);

  // The file is whole after each call, and keeps what it had, comments too. A failure is a warning.
  void add(const std::string& entry) const;

 private:
  std::filesystem::path file_;
  const Reporter& reporter_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> added_;
};

}  // namespace rowjit::detail
