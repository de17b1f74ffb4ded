#include "bench/search.hpp"

#include <algorithm>
#include <optional>

#include "bench/candidates.hpp"
#include "plan/planner.hpp"
#include "rowjit/error.hpp"
#include "support/parallel.hpp"

namespace rowjit::tools {
namespace {

constexpr std::size_t spreads_to_refine = 5;
constexpr std::size_t finalists = 4;
constexpr int final_length = 3;

// A worker's own stream and tensors, so that checks run side by side.
struct Checker {
  explicit Checker(const KernelChoice& choice)
      : sample(gpu, Workload::sample_of(choice), Workload::Use::checking) {}

  Gpu gpu;
  Workload sample;
};

class Search {
 public:
  Search(const Workload& workload, const KernelChoice& choice, const Stopwatch& stopwatch,
         std::size_t jobs)
      : workload_(workload), choice_(choice), stopwatch_(stopwatch), checkers_(jobs) {}

  SearchResult run() && {
    const Kernel usual = runtime_.kernel(workload_.request());
    workload_.verify(usual);
    std::vector<PlanChoices> spreads = spreads_for(workload_.request());
    spreads.push_back(pins_of(usual.plan()));
    try_plans(spreads);

    std::vector<PlanChoices> budgets;
    for (const Trial& trial : leaders(spreads_to_refine)) {
      const auto near = budgets_near(workload_.request(), pins_of(trial.kernel.plan()));
      budgets.insert(budgets.end(), near.begin(), near.end());
    }
    try_plans(budgets);

    std::vector<Trial> final_round = leaders(finalists);
    final_round.push_back({usual});
    time(final_round, final_length);
    const Trial best = *std::ranges::min_element(final_round, {}, &Trial::seconds);
    workload_.verify(best.kernel);
    return {std::move(trials_), final_round.back(), best};
  }

 private:
  void try_plans(const std::vector<PlanChoices>& plans) {
    const std::size_t first = tried_.size();
    for (const PlanChoices& plan : plans) {
      if (std::ranges::count(tried_, plan) == 0) tried_.push_back(plan);
    }
    std::vector<std::optional<Kernel>> kernels(tried_.size() - first);
    detail::in_parallel(kernels.size(), checkers_.size(),
                        [&](std::size_t item, std::size_t worker) {
                          if (!checkers_[worker]) checkers_[worker].emplace(choice_);
                          kernels[item] = build(tried_[first + item], *checkers_[worker]);
                        });

    std::vector<Trial> fresh;
    for (const std::optional<Kernel>& kernel : kernels) {
      if (kernel) fresh.push_back({*kernel});
    }
    time(fresh, 1);
    trials_.insert(trials_.end(), fresh.begin(), fresh.end());
    std::ranges::stable_sort(trials_, {}, &Trial::seconds);
  }

  // None if the plan spills much, or has a cluster that this GPU cannot schedule.
  std::optional<Kernel> build(const PlanChoices& plan, const Checker& checker) const {
    Request request = workload_.request();
    request.plan = plan;
    Kernel kernel = runtime_.kernel(request);
    if (kernel.resources().spill_bytes > detail::harmless_spill_bytes) return std::nullopt;
    try {
      checker.gpu.make_current();
      checker.sample.verify(kernel);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::unavailable) return std::nullopt;
      throw;
    }
    return kernel;
  }

  void time(std::vector<Trial>& trials, int length) const {
    std::vector<Stopwatch::Call> calls;
    calls.reserve(trials.size());
    for (const Trial& trial : trials) calls.push_back(workload_.call_of(trial.kernel));
    const std::vector<double> seconds = stopwatch_.time(calls, workload_.method(length));
    for (std::size_t i = 0; i < trials.size(); ++i) trials[i].seconds = seconds[i];
  }

  std::vector<Trial> leaders(std::size_t count) const {
    const auto best = std::span(trials_).first(std::min(count, trials_.size()));
    return {best.begin(), best.end()};
  }

  const Workload& workload_;
  const KernelChoice& choice_;
  const Stopwatch& stopwatch_;

  // With no disk cache, it keeps the losers off the disk, and earlier tuning out of the default.
  const Runtime runtime_{trial_options()};
  std::vector<std::optional<Checker>> checkers_;
  std::vector<PlanChoices> tried_;
  std::vector<Trial> trials_;
};

}  // namespace

SearchResult search(const Workload& workload, const KernelChoice& choice,
                    const Stopwatch& stopwatch, std::size_t jobs) {
  return Search(workload, choice, stopwatch, jobs).run();
}

}  // namespace rowjit::tools
