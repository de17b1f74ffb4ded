// The tuned plan of one kernel on one model of GPU. docs/cache.md gives the format.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

#include "runtime/spec.hpp"

namespace rowjit::detail {

// A file for each means that writers need no lock, and a reader parses only what it needs.
class TuningFile {
 public:
  // The pins of `spec` play no part.
  TuningFile(const std::filesystem::path& cache_dir, std::string_view gpu, const Spec& spec);

  const std::filesystem::path& path() const { return path_; }

  // None if there is no file. Throws if there is one that cannot be used.
  std::optional<PlanChoices> read() const;

  // Without pins, this removes the file.
  void write(const PlanChoices& pins) const;

 private:
  nlohmann::json subject_;
  std::filesystem::path path_;
};

}  // namespace rowjit::detail
