// Profilers show a kernel's source if its cubin names files that exist.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "jit/nvrtc.hpp"

namespace rowjit::detail {

// Throws if a cubin could not name the files in this folder.
void require_nameable_in_cubin(const std::filesystem::path& dir);

// Saves a job's source and headers in a folder, and holds the job whose cubin points there.
class JobWithLines {
 public:
  // The folder must pass the check above. Throws if the files cannot be written.
  JobWithLines(const CompileJob& plain, const std::filesystem::path& dir);
  JobWithLines(const JobWithLines&) = delete;
  JobWithLines& operator=(const JobWithLines&) = delete;

  const CompileJob& job() const { return job_; }

 private:
  std::vector<std::string> texts_;
  std::vector<Header> headers_;
  CompileJob job_;
};

}  // namespace rowjit::detail
