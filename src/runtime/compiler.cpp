#include "runtime/compiler.hpp"

#include <cstdio>

#include "rowjit/cache.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {
namespace {

void warn_on_standard_error(std::string_view message) {
  std::fputs(formatted("rowjit: warning: {}\n", message).c_str(), stderr);
}

}  // namespace

Compiler::Compiler(const RuntimeOptions& options)
    : warn_(options.on_warning ? options.on_warning : warn_on_standard_error) {
  if (!options.use_disk_cache) return;
  if (options.cache_dir && options.cache_dir->empty()) reject("cache_dir is an empty path");
  if (const auto dir = options.cache_dir ? options.cache_dir : default_cache_dir()) {
    // The process may change its working folder later.
    std::error_code no_working_folder;
    const auto absolute = std::filesystem::absolute(*dir, no_working_folder);
    disk_.emplace(no_working_folder ? *dir : absolute, warn_);
  } else {
    owes_warning_of_no_folder_ = true;
  }
}

DiskCache::Result Compiler::compile(const Blueprint& blueprint) const {
  const Nvrtc& nvrtc = Nvrtc::instance();
  const CompileJob job = blueprint.compile_job();
  const auto build = [&] { return Entry{blueprint.source.description, nvrtc.compile(job)}; };
  if (disk_) return disk_->get(CacheKey::of(job, nvrtc.info().version), build);
  if (owes_warning_of_no_folder_.exchange(false)) {
    warn_("kernels stay in memory only: none of ROWJIT_CACHE_DIR, XDG_CACHE_HOME and HOME is set");
  }
  return {build(), false};
}

}  // namespace rowjit::detail
