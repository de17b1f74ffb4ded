#include <cstdio>
#include <set>

#include "bench/candidates.hpp"
#include "bench/report_file.hpp"
#include "bench/search.hpp"
#include "cli/commands.hpp"
#include "cli/kernel_json.hpp"
#include "cli/print.hpp"
#include "rowjit/tuning.hpp"
#include "runtime/tuned_plan.hpp"
#include "support/errors.hpp"

namespace rowjit::tools {
namespace {

using Json = nlohmann::ordered_json;

// A smaller gain may be noise, and would keep a later release's better default from being used.
constexpr double least_gain = 0.005;

std::vector<KernelChoice> kernels_to_tune(const KernelOptions& options) {
  std::vector<KernelChoice> kernels = listed_kernels(options);
  const auto fixed = std::erase_if(kernels, [](const KernelChoice& kernel) {
    const Request& request = kernel.request;
    return request.max_cols > request.cols || !detail::can_be_tuned(detail::Spec::of(request));
  });
  if (fixed > 0 && kernels.empty()) {
    detail::reject(
        "tune picks the plan for one width of contiguous rows, so it takes no pins, no range, "
        "nothing strided and no batch-invariant kernel");
  }
  if (fixed > 0) {
    print(stderr,
          "note: skipping the kernels that have pins, a range or strided matrices, or are batch "
          "invariant\n");
  }
  for (const KernelChoice& kernel : kernels) {
    if (kernel.request.rows == 0) detail::reject("tune needs at least one row");
    // These throw now, before any work is done.
    const Dimensions valid(kernel);
    std::vector<Argument> scalars;
    kernel.append_scalars(scalars);
  }
  return kernels;
}

// Row counts of one regime share a kernel, and so a tuned plan. The first of them stands for all.
void drop_repeats(std::vector<KernelChoice>& kernels) {
  std::set<std::pair<std::string, std::vector<std::string>>> seen;
  std::erase_if(kernels, [&](const KernelChoice& kernel) {
    const Request& request = kernel.request;
    if (seen.emplace(source_of(request), plan_of(request).reasons).second) return false;
    print(stderr, "note: skipping {} {} {}, which has the kernel of an earlier entry\n",
          op_name(request), name_of(request.dtype), request.cols);
    return true;
  });
}

// As --plan takes them.
std::string pins_text(const Plan& plan) {
  return formatted(
      "storage={},cluster={},vectors_per_thread={},threads_per_row={},rows_per_block={},"
      "blocks_per_sm={}",
      name_of(plan.storage), plan.cluster, plan.vectors_per_thread, plan.threads_per_row,
      plan.rows_per_block, plan.blocks_per_sm);
}

Json trial_json(const Trial& trial) {
  return {{"plan", pins_text(trial.kernel.plan())},
          {"registers", trial.kernel.resources().registers},
          {"microseconds", trial.seconds * 1e6}};
}

Json result_json(const Request& request, const std::string& variant, const SearchResult& result,
                 bool is_stored) {
  Json json = kernel_json(request, result.best.kernel);
  json.update(Json{{"variant", variant},
                   {"rows", *request.rows},
                   {"stored", is_stored},
                   {"default", trial_json(result.usual)},
                   {"best", trial_json(result.best)}});
  for (const Trial& trial : result.trials) json["trials"].push_back(trial_json(trial));
  return json;
}

}  // namespace

void tune(const KernelOptions& options, const std::string& jobs, const std::string& json_file) {
  const std::size_t workers = job_count(jobs);
  std::vector<KernelChoice> kernels = kernels_to_tune(options);
  drop_repeats(kernels);
  const std::filesystem::path dir = required_cache_dir();
  const Gpu gpu;
  const Stopwatch stopwatch(gpu);

  print("{}; plans go to {}\n", gpu.name(), (dir / "tuned").string());
  print("A plan serves all calls with few rows, or all with many, and replaces the last one.\n");
  print("{:28} {:5} {:>8} {:>8} {:>6} {:>11} {:>9} {:>6}  {}\n", "op", "dtype", "rows", "cols",
        "plans", "default us", "best us", "gain", "stored");
  Json report{{"gpu", gpu.name()}, {"results", Json::array()}};
  for (const KernelChoice& kernel : kernels) {
    const Workload workload(gpu, kernel);
    const SearchResult result = search(workload, kernel, stopwatch, workers);
    const double gain = result.usual.seconds / result.best.seconds - 1;
    const Plan& plan = result.best.kernel.plan();
    const bool is_better =
        gain >= least_gain && pins_of(plan) != pins_of(result.usual.kernel.plan());

    Request request = workload.request();
    if (is_better) request.plan = pins_of(plan);
    store_tuned_plan(dir, gpu.name(), request);
    // So that the first launch finds it compiled.
    if (is_better)
      Runtime({.cache_dir = dir, .batch_invariant = false, .cache_only = false, .record_to = ""})
          .kernel(request);

    print("{:28} {:5} {:8} {:8} {:6} {:11.2f} {:9.2f} {:5.1f}%  {}{}\n", op_name(request),
          name_of(request.dtype), *request.rows, request.cols, result.trials.size(),
          result.usual.seconds * 1e6, result.best.seconds * 1e6, gain * 100,
          is_better ? pins_text(plan) : "nothing: the default stands",
          variant_note(workload.variant()));
    std::fflush(stdout);
    report["results"].push_back(result_json(request, workload.variant(), result, is_better));
    save_report(json_file, report, &kernel == &kernels.back());
  }
}

}  // namespace rowjit::tools
