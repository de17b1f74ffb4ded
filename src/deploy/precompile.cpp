#include "deploy/precompile.hpp"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "deploy/coverage.hpp"
#include "deploy/recorder.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/parallel.hpp"

namespace rowjit::detail {
namespace {

namespace fs = std::filesystem;

// Of each entry's file, whether this run compiled it.
using EntryFiles = std::map<std::string, bool>;

std::string variant_text(const Spec& spec) {
  const Problem& problem = spec.problem;
  const char* rows = problem.regime == Regime::few_rows ? "few" : "many";
  std::string cols = std::to_string(problem.cols);
  if (problem.least_cols != 0) cols = formatted("{}..{}", problem.least_cols, cols);
  std::string text = formatted("{} {} {} for {}, {} rows, {}", spec.operation->name,
                               name_of(spec.signature[0].value()), cols, problem.target->name,
                               problem.batch_invariant ? "any" : rows, name_of(problem.alignment));
  for (const std::string& name : spec.strided_names()) text += formatted(", {} strided", name);
  if (problem.choices != PlanChoices{}) text += ", pinned";
  if (spec.signature.special_case != 0) {
    const auto& special = spec.operation->special_cases[spec.signature.special_case - 1];
    text += formatted(", {} {}", special.number, special.value);
  }
  if (problem.max_cluster < problem.target->max_cluster)
    text += formatted(", with clusters of at most {}", problem.max_cluster);
  return text;
}

// A later kernel may have evicted an earlier one.
void require_kept(const EntryFiles& entries, const fs::path& dir, std::uint64_t max_bytes) {
  for (const auto& entry : entries) {
    if (is_file(dir / entry.first)) continue;
    fail(ErrorKind::io,
         "the kernels do not fit into {}, whose limit is {} bytes; raise ROWJIT_MAX_CACHE_BYTES",
         dir.string(), max_bytes);
  }
}

}  // namespace

Precompiled precompile(const std::vector<KernelChoice>& kernels, const fs::path& dir,
                       std::size_t jobs,
                       const std::function<void(const PrecompileStep&)>& on_step) {
  // The folder is to serve alone, whatever others stand before it here.
  const auto services = services_for(
      {.cache_dir = dir, .read_only_dirs = std::vector<fs::path>{}, .cache_only = false});
  const auto variants = with_tuned_plans(variants_of(kernels, services->settings), *services);

  std::mutex mutex;
  std::size_t done = 0;
  EntryFiles entries;
  in_parallel(variants.size(), jobs, [&](std::size_t item, std::size_t /*worker*/) {
    const Variant& variant = variants[item];
    bool was_cached = true;
    const auto take = [&](const CompiledKernel& kernel) {
      const std::lock_guard lock(mutex);
      for (const auto& attempt : kernel.attempts()) {
        // A runtime shrugs off a cache that it cannot write, but here that is the whole job.
        if (!attempt->is_stored) fail(ErrorKind::io, "cannot store kernels in {}", dir.string());
        entries[attempt->key.file_name()] |= !attempt->from_disk;
        was_cached &= attempt->from_disk;
      }
    };
    naming_origin(variant.origin, [&] { for_each_fallback(variant.spec, *services, take); });
    const std::lock_guard lock(mutex);
    on_step({++done, variants.size(), variant_text(variant.spec), was_cached});
  });
  require_kept(entries, dir, services->settings.cache.max_bytes);
  return {std::ssize(entries), std::ranges::count(entries, true, &EntryFiles::value_type::second)};
}

CacheCheck check_cache(const std::vector<KernelChoice>& kernels, std::size_t jobs) {
  const auto services = services_for({.cache_only = true, .record_to = ""});
  const auto variants = with_tuned_plans(variants_of(kernels, services->settings), *services);
  CacheCheck check;
  for (const fs::path& folder : services->compiler.disk().folders())
    check.folders.push_back(folder);
  check.variants = std::ssize(variants);

  std::mutex mutex;
  check.missing.resize(variants.size());
  in_parallel(variants.size(), jobs, [&](std::size_t item, std::size_t /*worker*/) {
    const Variant& variant = variants[item];
    std::optional<Spec> sought = variant.spec;
    const auto take = [&](const CompiledKernel& kernel) {
      sought = kernel.fallback();
      const std::string& compiler = kernel.result().key.compiler;
      const std::lock_guard lock(mutex);
      if (strverscmp(compiler.c_str(), check.compiler.c_str()) > 0) check.compiler = compiler;
    };
    try {
      for_each_fallback(variant.spec, *services, take);
    } catch (const Error& error) {
      // With neither NVRTC nor a GPU in play, only a kernel can be unavailable.
      if (error.kind() != ErrorKind::unavailable) throw;
      check.missing[item] = formatted("{}{}{}", variant.origin, variant.origin.empty() ? "" : ": ",
                                      variant_text(sought.value()));
    }
  });
  std::erase(check.missing, "");
  return check;
}

}  // namespace rowjit::detail
