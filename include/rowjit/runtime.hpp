// Compiling, caching and launching. Every member here may be called from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rowjit/request.hpp"

struct CUstream_st;

namespace rowjit {

// The same type as cudaStream_t and CUstream.
using Stream = CUstream_st*;

namespace detail {
class CompiledKernel;
class KernelStore;
class Launcher;
}  // namespace detail

#pragma GCC visibility push(default)

// As the compiler reports them.
struct Resources {
  int registers = 0;     // for each thread
  int shared_bytes = 0;  // for each block
  int spill_bytes = 0;   // for each thread
};

// A compiled kernel. Copies are cheap, and may outlive their Runtime. A launch runs another in its
// stead if the GPU has a tuned plan, or another architecture, unless the request rules that out.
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
  explicit Kernel(std::shared_ptr<const detail::Launcher> launcher);

  std::shared_ptr<const detail::Launcher> launcher_;
  const detail::CompiledKernel* compiled_;  // belongs to the launcher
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

  // Each of the rest that is unset comes from the environment variable beside it.

  // A row's results have the same bits in any batch, at any address, and with any tuned plans.
  std::optional<bool> batch_invariant{};  // ROWJIT_BATCH_INVARIANT

  // Searched in order before cache_dir, and never written.
  std::optional<std::vector<std::filesystem::path>> read_only_dirs{};  // ROWJIT_READ_ONLY_DIRS

  // A kernel that is not on disk is an error, and NVRTC is not opened.
  std::optional<bool> cache_only{};  // ROWJIT_CACHE_ONLY

  // Near this, the entries of cache_dir that were used longest ago go. 1 GiB; 0 is no limit.
  std::optional<std::uint64_t> max_cache_bytes{};  // ROWJIT_MAX_CACHE_BYTES

  // Uses cache folders even if another user could write to them.
  std::optional<bool> trust_shared_cache{};  // ROWJIT_TRUST_SHARED_CACHE

  // A manifest to which each kernel that is asked for is added. An empty path is none.
  std::optional<std::filesystem::path> record_to{};  // ROWJIT_RECORD_TO

  // Kernels get line information, and their source is saved here for profilers to show.
  std::optional<std::filesystem::path> line_info_dir{};  // ROWJIT_LINE_INFO_DIR

  // Hears of each kernel that is read, compiled or loaded. The variable sends that to standard
  // error.
  std::function<void(std::string_view)> on_log{};  // ROWJIT_LOG

  // Whether calls run kernels that serve a range of row lengths. If neither this nor the variable
  // is set, they do once they have had several lengths that are close to each other.
  std::optional<bool> width_ranges{};  // ROWJIT_WIDTH_RANGES
};

// What a Runtime has done so far. A kernel that it has in memory counts no further.
struct Counters {
  std::uint64_t hits = 0;      // kernels that were read from disk
  std::uint64_t misses = 0;    // and those that were not there
  std::uint64_t compiles = 0;  // of those
  double compile_seconds = 0;  // summed over threads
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

  // Reads or compiles the kernels of a manifest, on every core, and loads them into this thread's
  // context, so that their first calls wait for nothing. A thread may lack a context if there is
  // only one GPU.
  void warm_up(const std::filesystem::path& manifest) const;

  Counters counters() const;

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

#pragma GCC visibility pop

}  // namespace rowjit
