#include <chrono>
#include <mutex>
#include <unordered_set>

#include "cli/commands.hpp"
#include "cli/manifest.hpp"
#include "cli/parallel.hpp"
#include "cli/print.hpp"
#include "rowjit/runtime.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

// A request that names no row count stands for few rows and for many. Those may be one kernel.
std::vector<Request> distinct_kernels(const std::vector<KernelChoice>& listed) {
  std::vector<Request> requests;
  std::unordered_set<std::string> sources;
  const auto add = [&](const Request& request) {
    if (sources.insert(source_of(request) + request.arch).second) requests.push_back(request);
  };
  for (const KernelChoice& choice : listed) {
    Request request = choice.request;
    add(request);
    request.rows = request.rows.value_or(1);
    add(request);
  }
  return requests;
}

// Returns whether the kernel was there already.
bool store(const Request& request, const std::filesystem::path& dir) {
  if (Runtime({.cache_dir = dir}).kernel(request).from_disk()) return true;
  // A runtime shrugs off a cache that it cannot write, but here that is the whole job.
  const Runtime reader({.cache_dir = dir, .on_warning = [](std::string_view) {}});
  if (!reader.kernel(request).from_disk()) {
    detail::fail(ErrorKind::io, "cannot store kernels in {}", dir.string());
  }
  return false;
}

}  // namespace

void precompile(const KernelOptions& kernel, const std::string& jobs) {
  const std::size_t workers = job_count(jobs);
  const std::vector<Request> requests = distinct_kernels(listed_kernels(kernel));
  const std::filesystem::path dir = required_cache_dir();

  const auto start = std::chrono::steady_clock::now();
  std::mutex reporting;
  std::int64_t done = 0;
  std::int64_t cached = 0;
  in_parallel(requests.size(), workers, [&](std::size_t item, std::size_t /*worker*/) {
    const Request& request = requests[item];
    const bool was_cached = store(request, dir);
    const std::lock_guard lock(reporting);
    cached += was_cached ? 1 : 0;
    print(stderr, "[{}/{}] {} {} {}{}: {}\n", ++done, requests.size(), op_name(request),
          name_of(request.dtype), request.cols,
          request.rows ? ", as for " + detail::counted(*request.rows, "row") : "",
          was_cached ? "cached" : "compiled");
  });
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  print("{} in {}: {} compiled, {} already cached ({:.1f} s)\n", detail::counted(done, "kernel"),
        dir.string(), done - cached, cached, elapsed.count());
}

}  // namespace rowjit::tools
