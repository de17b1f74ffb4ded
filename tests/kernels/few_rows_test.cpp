// The companions of kernels for few rows: huge rows over the whole GPU, and sums in strips.
#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

using enum DType;

// Just over 2 MiB of f32.
constexpr std::int64_t huge = 525'003;

Case of_few_rows(Case test) {
  test.regime = detail::Regime::few_rows;
  test.has_spare_scratch = true;
  return test;
}

Outcome run_spread(const Case& test) {
  Outcome outcome = run(of_few_rows(test));
  CHECK(outcome.plan.is_spread);
  return outcome;
}

TEST_CASE("huge rows spread over the grid", "[few_rows]") {
  run_spread({.op = "softmax", .shape = {2, huge}, .dtype = f32, .in_place = {{"y", "x"}}});
  run_spread({"argmax", {huge}, f32});
  run_spread({"cross_entropy", {2, huge}, f32, {{"total", "true"}}, {{"average", 1}}});
  run_spread({"topk", {2, huge}, f32, {{"k", "50"}}, {{"k", 50}}});
  run_spread({"js_divergence", {huge}, f32});
}

TEST_CASE("the backward of a huge norm sums its columns before it replaces dy", "[few_rows]") {
  const Outcome outcome = run_spread({.op = "rms_norm_backward",
                                      .shape = {2, huge + 1},
                                      .dtype = f32,
                                      .options = {{"weight", "true"}, {"dweight", "true"}},
                                      .in_place = {{"dx", "dy"}}});
  CHECK(outcome.plan.sums_in_strips);
}

TEST_CASE("a long first axis of a narrow matrix spreads too", "[few_rows]") {
  const Layout transposed{.strides = {1, 17}};
  run_spread({.op = "softmax",
              .shape = {17, 32771},
              .dtype = bf16,
              .layouts = {{"x", transposed}, {"y", transposed}}});
}

TEST_CASE("a cluster takes a huge row that cannot spread", "[few_rows]") {
  Case test = of_few_rows({"cross_entropy", {huge}, f32, {{"dx", "true"}}});
  SECTION("for lack of scratch") { test.has_spare_scratch = false; }
  SECTION("because it picks from what it replaces") { test.in_place = {{"dx", "x"}}; }
  CHECK_FALSE(run(test).plan.is_spread);
}

TEST_CASE("a few rows sum their columns in the same kernel", "[few_rows]") {
  const std::int64_t cols = GENERATE(128, 777, 20'000);
  const std::int64_t rows = GENERATE(1, 5, 37);
  Case test = of_few_rows({"layer_norm_backward",
                           {rows, cols},
                           bf16,
                           {{"weight", "true"}, {"dweight", "true"}, {"dbias", "f32"}}});
  if (rows == 1) test.layouts["dweight"].offset = 1;
  if (rows == 5) test.in_place = {{"dx", "x"}};
  CHECK(run(test).plan.sums_in_strips);
}

TEST_CASE("the kernel for few rows still takes many, and several heads", "[few_rows]") {
  Case test = of_few_rows(
      {"rms_norm_backward", {1100, 128}, f32, {{"weight", "true"}, {"dweight", "true"}}});
  SECTION("many") {}
  SECTION("heads") {
    test.shape = {5, 3, 128};
    test.layouts = {{"weight", {.is_per_head = true}}, {"dweight", {.is_per_head = true}}};
  }
  CHECK_FALSE(run(test).plan.sums_in_strips);
}

}  // namespace
}  // namespace rowjit::testing
