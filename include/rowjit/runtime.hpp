// Compiling, caching and launching. Every member here may be called from any thread.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "rowjit/request.hpp"

struct CUstream_st;

namespace rowjit {

// The same type as cudaStream_t and CUstream.
using Stream = CUstream_st*;

namespace detail {
class CompiledKernel;
class KernelStore;
}  // namespace detail

// As the compiler reports them.
struct Resources {
  int registers = 0;     // for each thread
  int shared_bytes = 0;  // for each block
  int spill_bytes = 0;   // for each thread
};

// A compiled kernel. Copies are cheap, and may outlive their Runtime. Unless its plan has pins, a
// launch runs the tuned plan in its stead on a model of GPU that has one.
class Kernel {
 public:
  const Plan& plan() const;
  const std::string& source() const;
  std::span<const std::byte> cubin() const;
  Resources resources() const;
  std::string_view arch() const;

  // Runs NVRTC again.
  std::string ptx() const;

  // True if its Runtime read it from the disk cache, false if it compiled it.
  bool from_disk() const;

  // Queues the kernel on `stream`. The arguments must match the request, but for their row count.
  void launch(Arguments arguments, Stream stream = nullptr) const;
  void launch(ArgumentList arguments, Stream stream = nullptr) const {
    launch(Arguments(arguments), stream);
  }

 private:
  friend class Runtime;
  Kernel(std::shared_ptr<const detail::CompiledKernel> compiled, bool dependent_launch);

  std::shared_ptr<const detail::CompiledKernel> compiled_;
  bool dependent_launch_;
};

struct RuntimeOptions {
  // By default, default_cache_dir().
  std::optional<std::filesystem::path> cache_dir{};
  bool use_disk_cache = true;

  // Hears of trouble that rowjit works around. By default, warnings go to standard error.
  std::function<void(std::string_view)> on_warning{};

  // Lets a kernel start while the one before it in the stream is still running. It touches no
  // memory until that one has finished.
  bool dependent_launch = false;
};

// Keeps kernels in memory and on disk. Copies share their kernels.
class Runtime {
 public:
  explicit Runtime(const RuntimeOptions& options = {});

  // From memory, else from disk, else from NVRTC. Needs no GPU.
  Kernel kernel(const Request& request) const;

  // Finds the kernel that suits the arguments and queues it on `stream`.
  void run(std::string_view op, Arguments arguments, Stream stream = nullptr) const;
  void run(std::string_view op, ArgumentList arguments, Stream stream = nullptr) const {
    run(op, Arguments(arguments), stream);
  }

 private:
  friend class detail::KernelStore;

  std::shared_ptr<detail::KernelStore> store_;
};

// Serves the calls that name no Runtime.
const Runtime& default_runtime();

struct CompilerInfo {
  std::filesystem::path library{};
  std::string version{};  // such as "13.0.88"
};

// Opens NVRTC if it is not open yet, and throws if it cannot.
CompilerInfo compiler_info();

// Of rowjit itself.
std::string_view version();

}  // namespace rowjit
