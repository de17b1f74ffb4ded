// What a run records must be what `rowjit precompile` reads.
#include "deploy/manifest_entry.hpp"

#include <algorithm>

#include "common/catch.hpp"
#include "common/random_formulas.hpp"
#include "common/random_requests.hpp"
#include "common/temp_dir.hpp"
#include "deploy/coverage.hpp"
#include "deploy/manifest.hpp"
#include "rowjit/error.hpp"
#include "rowjit/formula.hpp"
#include "support/files.hpp"

namespace rowjit::detail {
namespace {

bool can_be_planned(const Request& request) {
  try {
    plan_of(request);
    return true;
  } catch (const Error&) {
    return false;
  }
}

struct RoundTrip {
  // Gives it any architecture, and sometimes pins or invariance.
  Request varied(Request request) {
    request.arch = all_targets()[random.below(static_cast<int>(all_targets().size()))].name;
    request.batch_invariant = random.one_in(5);
    Request pinned = request;
    if (random.one_in(6)) pinned.plan.cluster = 1 << random.below(3);
    if (random.one_in(6)) pinned.plan.threads_per_row = 32 << random.below(4);
    if (random.one_in(8)) pinned.plan.vector_width = 1 << random.below(3);
    if (random.one_in(8)) pinned.plan.storage = Storage::streamed;
    return can_be_planned(pinned) ? pinned : request;
  }

  std::vector<Spec> covered_by(const std::string& entry) const {
    const std::filesystem::path file = dir.path() / "kernels.json";
    write_file(file, "{\"kernels\": [" + entry + "]}");
    const auto listed = read_manifest(file);
    REQUIRE(listed.size() == 1);
    std::vector<Spec> specs;
    for (const Variant& variant : variants_of(listed, Settings{})) specs.push_back(variant.spec);
    return specs;
  }

  void check(const Request& request) {
    const Spec spec = Spec::of(request);
    const std::string entry = manifest_entry(spec);
    INFO(entry);
    const std::vector<Spec> covered = covered_by(entry);
    REQUIRE(std::ranges::count(covered, spec) == 1);
    if (request.plan != PlanChoices{}) return;

    Request other = request;
    other.rows = 1 << random.below(20);
    other.alignment = static_cast<Alignment>(random.below(3));
    REQUIRE(std::ranges::count(covered, Spec::of(other)) == 1);

    // Precompiling asks for smaller and smaller clusters, until it gets none.
    const Schedule schedule = spec.schedule();
    for (Spec each : covered) {
      while (each.problem.max_cluster > 0) {
        const int cluster = make_plan(schedule, each.problem).cluster;
        REQUIRE(cluster <= each.problem.max_cluster);
        each.problem.max_cluster = cluster / 2;
      }
    }
  }

  testing::RandomRequests random{7};
  testing::TempDir dir;
};

TEST_CASE_METHOD(RoundTrip, "an entry covers its kernel, at any row count and alignment") {
  for (int i = 0; i < 2000; ++i) check(varied(random.next(21)));
}

TEST_CASE_METHOD(RoundTrip, "an entry carries a formula, and its backward") {
  testing::RandomFormulas formulas(7, testing::RandomFormulas::Kind::true_gradients);
  for (int i = 0; i < 100; ++i) {
    const Formula formula("# \"für\" \\ [später]\r\n" + formulas.next(), "some dir/my-norm.v2.row");
    for (const std::string& op : {formula.op(), formula.backward_op()}) {
      Request request{.op = op, .cols = 1 + random.below(1 << 17), .dtype = DType::bf16};
      for (const Operand& operand : operation(op).operands) {
        Request other = request;
        other.options[operand.name] = std::array{"true", "false", "f32"}[random.below(3)];
        if (random.one_in(3) && can_be_planned(other)) request = other;
      }
      check(varied(request));
    }
  }
}

}  // namespace
}  // namespace rowjit::detail
