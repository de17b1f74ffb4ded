// Every kind of plan. compute-sanitizer runs over these too.
#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

using detail::Operation;
using detail::ProgramBuilder;
using detail::Value;

// Two stages, of three reductions and of two: more than any built-in operation asks for.
void two_stages(ProgramBuilder& p) {
  const Value x = p.input("x");
  const Value low = row_min(x);
  const Value unit = (x - low) / (row_max(x) - low + p.constant(1));
  const Value centered = unit - row_moments(x).mean;
  const Value length = rsqrt(row_sum(centered * centered));
  p.output("y", centered * length);
  p.output("spread", log(row_max_sum_exp(unit).sum));
}

const Operation two_stage_operation{
    {"two_stages",
     "",
     {detail::tensor_input("x", Extent::matrix, ""), detail::tensor_output("y", Extent::matrix, ""),
      detail::tensor_output("spread", Extent::per_row, "")}},
    two_stages};

// One operation for each kind of state.
std::vector<Plan> run_each(const Shape& shape, const PlanChoices& plan) {
  return {
      run({.op = "softmax", .shape = shape, .dtype = DType::bf16, .plan = plan}).plan,
      run({.op = "layer_norm", .shape = shape, .options = {{"rstd", "true"}}, .plan = plan}).plan,
      run({.op = "min", .shape = shape, .dtype = DType::f16, .plan = plan}).plan};
}

TEST_CASE("a thread, or part of a warp, takes a row", "[plans]") {
  const int threads = GENERATE(1, 4, 32);
  for (const Plan& plan : run_each({37, 45}, {.threads_per_row = threads})) {
    CHECK(plan.threads_per_row == threads);
    CHECK(plan.rows_per_block > 1);
  }
}

TEST_CASE("warps of a block share a row", "[plans]") {
  SECTION("several rows to a block") {
    run_each({5, 1000}, {.threads_per_row = 64, .rows_per_block = 3});
  }
  SECTION("a count of warps that is no power of two") {
    run_each({3, 3001}, {.threads_per_row = 96});
  }
  SECTION("the largest block") { run_each({2, 9000}, {.threads_per_row = 1024}); }
}

TEST_CASE("a cluster shares a row", "[plans]") {
  const int cluster = GENERATE(2, 4, 8, 16);
  for (const Plan& plan : run_each({3, 10007}, {.threads_per_row = 64, .cluster = cluster})) {
    CHECK(plan.cluster == cluster);
  }
}

TEST_CASE("blocks of a cluster that own no columns change nothing", "[plans]") {
  const int cluster = GENERATE(2, 16);
  run_each({3, 256}, {.cluster = cluster});
}

TEST_CASE("a row streams past in tiles", "[plans]") {
  const int cluster = GENERATE(1, 4);
  const std::int64_t cols = GENERATE(4096, 5003);
  const PlanChoices choices{.storage = Storage::streamed,
                            .vectors_per_thread = 2,
                            .threads_per_row = 32,
                            .cluster = cluster};
  for (const Plan& plan : run_each({5, cols}, choices)) CHECK(plan.tiles > 1);
}

TEST_CASE("a row of many tiles is reduced in runs", "[plans]") {
  const PlanChoices choices{
      .storage = Storage::streamed, .vectors_per_thread = 1, .threads_per_row = 8};
  for (const Plan& plan : run_each({3, 5003}, choices)) CHECK(plan.tiles > 64);
}

TEST_CASE("the first tiles of a streamed row wait in shared memory", "[plans]") {
  const PlanChoices choices{.storage = Storage::streamed,
                            .vectors_per_thread = 2,
                            .threads_per_row = 256,
                            .cluster = 1,
                            .blocks_per_sm = 4};
  const auto plan = run({.op = "rms_norm",
                         .shape = {3, 12003},
                         .dtype = DType::bf16,
                         .options = {{"residual", "f32"}},
                         .plan = choices})
                        .plan;
  CHECK(plan.stashed_tiles > 1);
  CHECK(plan.stashed_tiles < plan.tiles);
}

TEST_CASE("stashed 16-bit elements take two bytes each, and only if they are read again",
          "[plans]") {
  const auto plan = run({.op = "rms_norm_backward",
                         .shape = {3, 3001},
                         .dtype = DType::bf16,
                         .options = {{"dresidual_out", "true"}},
                         .plan = {.storage = Storage::streamed, .cluster = 1}})
                        .plan;
  CHECK(plan.vector_width == 1);
  CHECK(plan.stashed_tiles == plan.tiles);
}

TEST_CASE("per-column inputs load with the row", "[plans]") {
  CHECK(run({.op = "layer_norm",
             .shape = {5, 1000},
             .dtype = DType::bf16,
             .options = {{"bias", "true"}},
             .regime = detail::Regime::few_rows})
            .plan.holds_columns);
}

TEST_CASE("a shifted row reads its weights from the boundaries around them", "[plans]") {
  // Nine rows of an odd length start at every offset from a boundary.
  run({.op = "layer_norm",
       .shape = {9, GENERATE(33, 1001)},
       .dtype = GENERATE(DType::bf16, DType::f32),
       .options = {{"weight", "f16"}, {"bias", "f32"}},
       .layouts = {{"weight", {3}}, {"bias", {1}}},
       .plan = {.threads_per_row = 32}});
}

TEST_CASE("rows further on are prefetched, up to the last", "[plans]") {
  // Only a batch of eight times the distance is prefetched. Ignored rows keep this one quick.
  constexpr int rows = 65;
  const auto target = [](std::int64_t row, std::int64_t) { return row % 16 == 0 ? row : -100; };
  const Case test{.op = "cross_entropy",
                  .shape = {rows, 70001},
                  .values = {{"target", target}},
                  .plan = {.storage = Storage::registers, .cluster = 2}};
  const int distance = run(test).plan.prefetch_distance;
  CHECK(distance > 0);
  CHECK(8 * distance < rows);
}

TEST_CASE("narrower vectors", "[plans]") {
  const int width = GENERATE(1, 2);
  run_each({3, 777}, {.vector_width = width});
}

TEST_CASE("default plans for long rows", "[plans]") {
  const auto regime = GENERATE(detail::Regime::many_rows, detail::Regime::few_rows);
  for (const char* op : {"softmax", "cross_entropy"}) {
    CHECK(
        run({.op = op, .shape = {2, 262208}, .dtype = DType::bf16, .regime = regime}).plan.cluster >
        1);
  }
}

TEST_CASE("a row longer than a cluster holds", "[plans]") {
  CHECK(run({"rms_norm", {600011}}).plan.storage == Storage::streamed);
}

TEST_CASE("several stages, each of several reductions", "[plans]") {
  Case test{.shape = {3, 2053}, .custom = &two_stage_operation};
  SECTION("in a warp") { test.plan = {.threads_per_row = 32}; }
  SECTION("in a block") { test.plan = {.cluster = 1}; }
  SECTION("in a cluster") { test.plan = {.cluster = 4}; }
  SECTION("streamed") {
    test.plan = {.storage = Storage::streamed, .vectors_per_thread = 1, .cluster = 2};
  }
  run(test);
}

}  // namespace
}  // namespace rowjit::testing
