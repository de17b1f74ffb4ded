#include "deploy/coverage.hpp"

#include <unordered_set>

#include "plan/ranges.hpp"
#include "runtime/tuned_plan.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {
namespace {

// Pins may suit one alignment, architecture or cluster, and not another. Then no launch can use
// them there.
bool is_possible(const Spec& spec) {
  if (spec.problem.choices == PlanChoices{}) return true;
  try {
    make_plan(spec.schedule(), spec.problem);
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::invalid_argument) throw;
    return false;
  }
}

std::vector<PlanChoices> tuned_plans_of(const Spec& spec, const Services& services) {
  std::vector<PlanChoices> plans;
  for (const TuningFile& file : tuning_files_of(spec, services.compiler.disk())) {
    try {
      if (const auto pins = file.read(services.settings.cache.trusts_others))
        plans.push_back(*pins);
    } catch (const Error& error) {
      services.reporter.warn(formatted("skipping {}: {}", file.path().string(), error.what()));
    }
  }
  return plans;
}

std::vector<Spec> specs_for_any_call(Request request) {
  std::vector rows{request.rows};
  if (!request.rows) rows.emplace_back(1);
  std::vector alignments{request.alignment.value_or(Alignment::aligned)};
  if (!request.alignment)
    alignments.insert(alignments.end(), {Alignment::shifted, Alignment::unaligned});

  std::vector<Spec> specs;
  for (const auto count : rows) {
    for (const auto alignment : alignments) {
      request.rows = count;
      request.alignment = alignment;
      const Spec spec = Spec::of(request);
      specs.push_back(spec);
      for (int i = 1; i <= std::ssize(spec.operation->special_cases); ++i) {
        const std::string& number = spec.operation->special_cases[i - 1].number;
        if (spec.signature[operand_index(*spec.operation, number)])
          specs.push_back(spec.in_special_case(i));
      }
    }
  }
  return specs;
}

// A range stands for the kernels that calls of its lengths run, and for the one that a Request of
// it gets. Where no kernel can serve a range, each length has its own.
std::vector<Request> requests_within(const Request& request) {
  if (request.max_cols <= request.cols || request.plan != PlanChoices{}) return {request};
  Request last = request;
  last.cols = request.max_cols;
  CallSpec call = Spec::of(last).call();
  std::vector<Request> requests;
  if (!request.batch_invariant || range_around(request.cols).most >= request.max_cols) {
    call.least_cols = request.cols;
    if (has_kernel(call)) requests.push_back(request);
  }
  for (std::int64_t cols = request.cols; cols <= request.max_cols;) {
    call.cols = cols;
    const auto [least, most] = call.range();
    Request& each = requests.emplace_back(request);
    each.cols = least;
    each.max_cols = most;
    cols = each.max_cols + 1;
  }
  return requests;
}

// Keeps each possible kernel once, in the order of their coming.
struct DistinctVariants {
  void add(const Spec& spec, const std::string& origin) {
    if (seen.insert(spec).second && is_possible(spec)) list.push_back({spec, origin});
  }

  std::unordered_set<Spec, SpecHash> seen;
  std::vector<Variant> list;
};

}  // namespace

std::vector<Variant> variants_of(const std::vector<KernelChoice>& kernels,
                                 const Settings& settings) {
  DistinctVariants variants;
  for (const KernelChoice& kernel : kernels) {
    naming_origin(kernel.origin, [&] {
      Request request = kernel.request;
      request.batch_invariant |= settings.batch_invariant;
      // The variants that pins do not suit are left out, but the request itself must be possible.
      plan_of(last_range_of(request));
      for (const Request& each : requests_within(request)) {
        for (const Spec& spec : specs_for_any_call(each)) variants.add(spec, kernel.origin);
      }
    });
  }
  return variants.list;
}

std::vector<Variant> with_tuned_plans(const std::vector<Variant>& variants,
                                      const Services& services) {
  DistinctVariants all;
  for (auto [spec, origin] : variants) {
    all.add(spec, origin);
    for (const PlanChoices& pins : tuned_plans_of(spec, services)) {
      spec.problem.choices = pins;
      all.add(spec, origin);
    }
  }
  return all.list;
}

void for_each_fallback(const Spec& spec, const Services& services,
                       const std::function<void(const CompiledKernel&)>& take) {
  for (std::optional next = spec; next && is_possible(*next);) {
    const CompiledKernel kernel(*next, services);
    take(kernel);
    next = kernel.fallback();
  }
}

void naming_origin(const std::string& origin, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (origin.empty()) throw;
    fail(error.kind(), "{}: {}", origin, error.what());
  }
}

}  // namespace rowjit::detail
