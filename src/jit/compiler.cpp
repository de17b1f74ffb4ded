#include "jit/compiler.hpp"

#include <chrono>
#include <limits>

#include "jit/line_info.hpp"
#include "support/driver_library.hpp"

namespace rowjit::detail {

Compiler::Compiler(const CompilerSettings& settings, const Reporter& reporter)
    : settings_(settings), reporter_(reporter), disk_(settings.cache, reporter) {}

Compiler::Result Compiler::compile(const CompileJob& plain, const Describe& describe) const {
  std::optional<JobWithLines> with_lines;
  if (!settings_.line_info_dir.empty()) with_lines.emplace(plain, settings_.line_info_dir);
  const CompileJob& job = with_lines ? with_lines->job() : plain;
  const std::string digest = digest_of(job);

  std::unique_lock lock(mutex_);
  Slot& slot = slots_[digest];
  lock.unlock();
  const std::lock_guard compiling(slot.compiling);
  if (Result known = slot.result.lock()) return known;

  std::optional<DiskCache::Result> found =
      settings_.cache_only ? read(digest) : read_or_compile(job, digest, describe);
  lock.lock();
  if (!found) {
    ++counters_.misses;
    return nullptr;
  }
  counters_.hits += found->from_disk ? 1 : 0;
  Result result = std::make_shared<const DiskCache::Result>(std::move(*found));
  slot.result = result;
  return result;
}

bool Compiler::has(const CompileJob& plain) const {
  if (settings_.line_info_dir.empty()) return read(digest_of(plain)).has_value();
  return read(digest_of(JobWithLines(plain, settings_.line_info_dir).job())).has_value();
}

std::optional<DiskCache::Result> Compiler::read(const std::string& digest) const {
  const int driver = DriverLibrary::version_if_any().value_or(std::numeric_limits<int>::max());
  return disk_.find_any(digest, driver / 1000);
}

DiskCache::Result Compiler::read_or_compile(const CompileJob& job, const std::string& digest,
                                            const Describe& describe) const {
  const Nvrtc& nvrtc = Nvrtc::instance();
  return disk_.get({digest, nvrtc.info().version}, [&] {
    if (settings_.lacks_cache_dir) {
      reporter_.warn_once("no folder",
                          "kernels stay in memory only: none of ROWJIT_CACHE_DIR, "
                          "XDG_CACHE_HOME and HOME is set");
    }
    Entry entry{describe(), {}};
    const auto start = std::chrono::steady_clock::now();
    entry.binary = nvrtc.compile(job);
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    reporter_.log("compiled {}, in {:.2f} s", entry.description, time.count());
    const std::lock_guard lock(mutex_);
    ++counters_.misses;
    ++counters_.compiles;
    counters_.compile_seconds += time.count();
    return entry;
  });
}

Counters Compiler::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

}  // namespace rowjit::detail
