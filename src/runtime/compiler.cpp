#include "runtime/compiler.hpp"

#include <chrono>
#include <limits>

#include "jit/line_info.hpp"
#include "runtime/manifest_entry.hpp"
#include "support/driver_library.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {

Compiler::Compiler(const RuntimeOptions& options)
    : settings_(Settings::of(options)),
      reporter_(settings_.on_warning, settings_.on_log),
      disk_(settings_.cache, reporter_) {
  if (!settings_.record_to.empty()) recorder_.emplace(settings_.record_to, reporter_);
}

Compiler::Result Compiler::compile(const Blueprint& blueprint) const {
  const CompileJob plain = blueprint.compile_job();
  std::optional<JobWithLines> with_lines;
  if (!settings_.line_info_dir.empty()) with_lines.emplace(plain, settings_.line_info_dir);
  const CompileJob& job = with_lines ? with_lines->job() : plain;
  const std::string digest = digest_of(job);

  std::unique_lock lock(mutex_);
  Slot& slot = slots_[digest];
  lock.unlock();
  const std::lock_guard compiling(slot.compiling);
  if (Result known = slot.result.lock()) return known;

  Result result = std::make_shared<const DiskCache::Result>(
      settings_.cache_only ? read_or_refuse(blueprint.spec, digest)
                           : read_or_compile(blueprint, job, digest));
  slot.result = result;
  lock.lock();
  counters_.hits += result->from_disk ? 1 : 0;
  return result;
}

DiskCache::Result Compiler::read_or_refuse(const Spec& spec, const std::string& digest) const {
  const int driver = DriverLibrary::version_if_any().value_or(std::numeric_limits<int>::max());
  if (auto found = disk_.find_any(digest, driver / 1000)) return std::move(*found);

  record(spec);
  std::vector<std::string> folders;
  for (const auto& folder : disk_.folders()) folders.push_back(folder);
  const std::lock_guard lock(mutex_);
  ++counters_.misses;
  fail(ErrorKind::unavailable,
       "{}: cache-only mode forbids compiling, and the kernel is not in {}. Add this to the "
       "manifest, and precompile it with this release of rowjit{}:\n{}",
       spec.operation->name, folders.empty() ? "any usable folder" : alternatives(folders),
       settings_.line_info_dir.empty() ? "" : " and the same ROWJIT_LINE_INFO_DIR",
       manifest_entry(spec));
}

DiskCache::Result Compiler::read_or_compile(const Blueprint& blueprint, const CompileJob& job,
                                            const std::string& digest) const {
  const Nvrtc& nvrtc = Nvrtc::instance();
  const Target& target = *blueprint.spec.problem.target;
  if (nvrtc.version() < target.oldest_nvrtc) {
    fail(ErrorKind::unavailable, "{} needs NVRTC {} or later, but {} is {}", target.name,
         cuda_version_text(target.oldest_nvrtc), nvrtc.info().library.string(),
         nvrtc.info().version);
  }
  return disk_.get({digest, nvrtc.info().version}, [&] {
    if (settings_.lacks_cache_dir) {
      reporter_.warn_once("no folder",
                          "kernels stay in memory only: none of ROWJIT_CACHE_DIR, "
                          "XDG_CACHE_HOME and HOME is set");
    }
    const auto start = std::chrono::steady_clock::now();
    Entry entry{formatted("{}, for {}", blueprint.source.description, target.name),
                nvrtc.compile(job)};
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    reporter_.log("compiled {}, in {:.2f} s", entry.description, time.count());
    const std::lock_guard lock(mutex_);
    ++counters_.misses;
    ++counters_.compiles;
    counters_.compile_seconds += time.count();
    return entry;
  });
}

void Compiler::record(const Spec& spec) const {
  if (recorder_) recorder_->add(manifest_entry(spec));
}

Counters Compiler::counters() const {
  const std::lock_guard lock(mutex_);
  return counters_;
}

}  // namespace rowjit::detail
