#include "plan/planner.hpp"
#include "plan/domains.hpp"
#include "plan/ranges.hpp"
#include "plan/shared_memory.hpp"

#include <bit>
#include <set>

#include "common/catch.hpp"
#include "common/random_requests.hpp"
#include "rowjit/rowjit.hpp"
#include "runtime/spec.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

bool is_power_of_two(int value) { return std::has_single_bit(static_cast<unsigned>(value)); }

// What the device library takes for granted.
bool is_sound(const KernelPlan& plan, std::int64_t cols) {
  const std::int64_t tile =
      std::int64_t{plan.cluster} * plan.threads_per_row * plan.vectors_per_thread;
  const std::int64_t vectors = plan.in_slabs()
                                   ? divide_up(cols, plan.vector_width)
                                   : std::max<std::int64_t>(1, cols / plan.vector_width);
  const int threads = threads_per_block(plan);
  const bool has_whole_vectors = cols % plan.vector_width == 0 || !plan.strided.empty();
  return is_power_of_two(plan.vector_width) && is_power_of_two(plan.cluster) &&
         plan.cluster <= 16 &&
         (is_power_of_two(plan.threads_per_row) || plan.threads_per_row % 32 == 0) &&
         threads % 32 == 0 && threads <= 1024 && threads * plan.blocks_per_sm <= 2048 &&
         (plan.in_slabs() ? plan.rows_per_block % 32 == 0
                          : plan.cluster == 1 || plan.rows_per_block == 1) &&
         plan.tiles == divide_up(vectors, tile) &&
         (plan.storage == Storage::streamed || plan.tiles == 1) &&
         (plan.alignment != Alignment::aligned || has_whole_vectors) &&
         plan.vectors_per_thread <= 64 && !plan.reasons.empty();
}

// The plan of a row with parts deals out the vectors of the longest, which may be narrower.
bool is_sound(const KernelPlan& plan, const Spec& spec) {
  if (!spec.operation->name.starts_with("rotary")) return is_sound(plan, spec.problem.cols);
  const Schedule schedule = spec.schedule();
  return is_sound(plan, vectors_in(schedule, schedule.domains.front(), plan) * plan.vector_width);
}

KernelPlan whole_plan_of(const Request& request) {
  const Spec spec = Spec::of(request);
  return make_plan(spec.schedule(), spec.problem);
}

bool has_sound_plan(const Request& request) {
  return is_sound(whole_plan_of(request), Spec::of(request));
}

TEST_CASE("every request has a sound default plan") {
  testing::RandomRequests requests(1);
  for (int i = 0; i < 3000; ++i) {
    const Request request = requests.next(31);
    INFO(testing::summary_of(request));
    const KernelPlan plan = whole_plan_of(request);
    REQUIRE(is_sound(plan, Spec::of(request)));
    REQUIRE(plan.alignment >= request.alignment.value_or(Alignment::aligned));
  }
}

TEST_CASE("so has every range of widths, and every strided matrix") {
  testing::RandomRequests requests(5);
  for (int i = 0; i < 1000; ++i) {
    Request request = requests.next(18);
    const auto [least, most] = range_around(request.cols);
    REQUIRE((least <= request.cols && request.cols <= most && 4 * most <= 5 * least));
    if (!requests.one_in(3)) request.strided = {operands_of(request).front().name};
    const bool has_ranges = testing::takes_any_pin(request) && !request.op.starts_with("rotary");
    if (has_ranges && requests.one_in(2)) request.max_cols = most;
    INFO(testing::summary_of(request));
    REQUIRE(has_sound_plan(request));
  }
}

TEST_CASE("a default plan keeps to its target's limits") {
  testing::RandomRequests requests(3);
  for (int i = 0; i < 600; ++i) {
    Spec spec = Spec::of(requests.next(24));
    const Schedule schedule = spec.schedule();
    for (const Target& target : all_targets()) {
      const KernelPlan plan = make_plan(schedule, spec.on(target).problem);
      CAPTURE(schedule.program.name, spec.problem.cols, target.name);
      REQUIRE(is_sound(plan, spec));
      REQUIRE(plan.cluster <= target.max_cluster);
      REQUIRE(plan.blocks_per_sm <= target.blocks_per_sm);
      REQUIRE(threads_per_block(plan) * plan.blocks_per_sm <= target.threads_per_sm);
      REQUIRE(dynamic_shared_bytes(schedule, plan) * plan.blocks_per_sm <=
              target.shared_bytes_per_sm);
      REQUIRE((target.prefetches() || plan.prefetched_inputs == 0));
    }
  }
}

TEST_CASE("an invariant plan deals out the columns alike, whatever else differs") {
  const auto dealing = [](const Plan& plan) {
    return std::tuple(plan.storage, plan.vector_width, plan.vectors_per_thread,
                      plan.threads_per_row, plan.cluster);
  };
  testing::RandomRequests requests(4);
  for (int i = 0; i < 2000; ++i) {
    Request request = requests.next(24);
    request.batch_invariant = true;
    Spec spec = Spec::of(request);
    spec.problem.spills = requests.below(7);
    const KernelPlan plan = make_plan(spec.schedule(), spec.problem);
    INFO(testing::summary_of(request));
    REQUIRE(plan.alignment != Alignment::shifted);
    // A plan that also serves a range has that range's tiles.
    REQUIRE((is_sound(plan, spec) || is_sound(plan, range_around(request.cols).most)));
    request.rows.reset();
    request.alignment.reset();
    REQUIRE(dealing(plan) == dealing(plan_of(request)));
  }
}

TEST_CASE("pins are kept in a sound plan, or refused as invalid") {
  testing::RandomRequests requests(2);
  const auto maybe = [&](const std::vector<int>& values) {
    return requests.one_in(3)
               ? std::optional(values[requests.below(static_cast<int>(values.size()))])
               : std::nullopt;
  };
  int planned = 0;
  for (int i = 0; i < 3000; ++i) {
    Request request = requests.next(22);
    PlanChoices& pins = request.plan;
    pins = {.vector_width = maybe({1, 2, 4}),
            .vectors_per_thread = maybe({1, 3, 8, 64}),
            .threads_per_row = maybe({1, 8, 32, 96, 256, 1024}),
            .rows_per_block = maybe({1, 2, 3, 16, 128}),
            .cluster = maybe({1, 2, 16}),
            .blocks_per_sm = maybe({1, 2, 8})};
    if (requests.one_in(3))
      pins.storage = requests.one_in(2) ? Storage::registers : Storage::streamed;
    try {
      const KernelPlan plan = whole_plan_of(request);
      INFO(testing::summary_of(request));
      REQUIRE(is_sound(plan, Spec::of(request)));
      const auto kept = [](auto pin, auto value) { return pin.value_or(value) == value; };
      REQUIRE((kept(pins.storage, plan.storage) && kept(pins.vector_width, plan.vector_width) &&
               kept(pins.vectors_per_thread, plan.vectors_per_thread) &&
               kept(pins.threads_per_row, plan.threads_per_row) &&
               kept(pins.rows_per_block, plan.rows_per_block) && kept(pins.cluster, plan.cluster) &&
               kept(pins.blocks_per_sm, plan.blocks_per_sm)));
      ++planned;
    } catch (const Error& error) {
      REQUIRE(error.kind() == ErrorKind::invalid_argument);
    }
  }
  CHECK(planned > 1400);
}

TEST_CASE("the planner fits the rest around any one pin") {
  testing::RandomRequests requests(3);
  for (int i = 0; i < 2000; ++i) {
    Request request = requests.next(i % 3 == 0 ? 31 : 20);
    if (!testing::takes_any_pin(request)) continue;
    if (i % 4 == 0) request.plan.cluster = 1 << requests.below(5);
    if (i % 4 == 1) request.plan.threads_per_row = 1 << requests.below(11);
    if (i % 4 == 2) request.plan.rows_per_block = 1 << requests.below(11);
    if (i % 4 == 3) request.plan.blocks_per_sm = 1 + requests.below(32);
    REQUIRE(has_sound_plan(request));
  }
}

TEST_CASE("blocks stay small enough when pins give a thread many vectors") {
  const PlanChoices pins{.vectors_per_thread = 16};
  CHECK(has_sound_plan({.op = "softmax", .cols = 1 << 21, .plan = pins}));
  for (const std::int64_t rows : {1, 1 << 20}) {
    const Request request{"rms_norm_backward", 3624, DType::bf16, {}, rows, {}, pins};
    CHECK(has_sound_plan(request));
  }
  const Request narrow{"layer_norm_backward", 264, DType::bf16, {{"dbias", "true"}}, {}, {},
                       {.threads_per_row = 4}};
  CHECK(has_sound_plan(narrow));
}

TEST_CASE("pins for the column sums of odd rows count elements, unless they name a width") {
  Request request{.op = "layer_norm_backward", .cols = 769, .dtype = DType::bf16};
  CHECK(plan_of(request).vector_width == 8);
  request.plan = {.vectors_per_thread = 25, .threads_per_row = 32, .rows_per_block = 16};
  CHECK(plan_of(request).vector_width == 1);
  request.plan = {.vector_width = 8, .threads_per_row = 32};
  CHECK(plan_of(request).vector_width == 8);
}

TEST_CASE("top-k has a plan for the longest rows") {
  for (const char* k : {"1", "8", "8192"}) {
    CHECK(has_sound_plan({"topk", max_cols, DType::f32, {{"k", k}}, 1}));
    CHECK(has_sound_plan({"topk", 1 << 29, DType::bf16, {{"k", k}}}));
  }
}

TEST_CASE("small batches get the plan for few rows") {
  CHECK(regime_of(64, 1 << 30) == Regime::few_rows);
  CHECK(regime_of(1024, 8192) == Regime::few_rows);
  CHECK(regime_of(1024, 8193) == Regime::many_rows);
  CHECK(regime_of(1025, 8) == Regime::many_rows);
  CHECK(regime_of(std::int64_t{1} << 62, 4) == Regime::many_rows);
}

TEST_CASE("an impossible pin is named") {
  const auto plan = [](const PlanChoices& pins) {
    return plan_of({.op = "softmax", .cols = 1 << 20, .plan = pins});
  };
  for (const int cluster : {-2, 0, 3, 32}) {
    CHECK_THROWS_WITH(plan({.cluster = cluster}),
                      containing("cluster must be a power of two from 1 to 16"));
  }
  CHECK_THROWS_WITH(plan({.vector_width = 8}),
                    containing("vector_width must be a power of two from 1 to 4"));
  CHECK_THROWS_WITH(plan({.threads_per_row = 48}), containing("multiple of 32, not 48"));
  CHECK_THROWS_WITH(plan({.rows_per_block = 2, .cluster = 2}),
                    containing("needs rows_per_block 1"));
  CHECK_THROWS_WITH(plan({.storage = Storage::registers}),
                    containing("holds at most 589824 columns"));
  CHECK_THROWS_WITH(plan({.threads_per_row = 1024, .blocks_per_sm = 3}),
                    containing("room for 2 blocks"));
  CHECK_THROWS_WITH(plan_of({.op = "sum", .cols = 8, .arch = "sm_70"}),
                    containing("choose from sm_80, "));
}

TEST_CASE("the plan grows with the row") {
  const auto plan = [](const char* op, std::int64_t cols) {
    return plan_of({op, cols, DType::bf16});
  };
  CHECK(plan("softmax", 64).rows_per_block > 4);
  CHECK(plan("softmax", 4096).cluster == 1);
  CHECK(plan("softmax", 262144).cluster > 1);
  CHECK(plan("softmax", 262144).storage == Storage::registers);
  CHECK(plan("softmax", 1 << 24).storage == Storage::streamed);
  CHECK(plan("cross_entropy", 32000).storage == Storage::streamed);
}

TEST_CASE("a changing batch size needs at most two kernels") {
  std::set<std::string> sources;
  for (std::int64_t rows = 0; rows <= 16384; rows += 1 + rows / 16) {
    sources.insert(source_of({.op = "rms_norm", .cols = 4096, .dtype = DType::bf16, .rows = rows}));
  }
  CHECK(sources.size() <= 2);
}

}  // namespace
}  // namespace rowjit::detail
