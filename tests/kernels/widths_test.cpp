// Kernels that take the length of their rows as a launch argument.
#include <cmath>

#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

TEST_CASE("one kernel serves every width of its range", "[widths]") {
  Case test{.dtype = DType::bf16, .range = {{1281, 1536}}};
  SECTION("held") { test.op = "softmax"; }
  SECTION("with a weight, and a mean over the length") { test.op = "layer_norm"; }
  SECTION("streamed, with a pick") {
    test.op = "cross_entropy";
    test.scalars["label_smoothing"] = 0.25;
    test.plan = {.vectors_per_thread = 1, .threads_per_row = 32};
  }
  SECTION("with sums of columns") { test.op = "layer_norm_backward"; }
  SECTION("with a selection") {
    test.op = "topk";
    test.options["k"] = "40";
    test.scalars["k"] = 40;
  }
  SECTION("with a scatter") {
    test.op = "topk_backward";
    test.options["k"] = "3";
    test.scalars["k"] = 3;
  }
  for (const std::int64_t cols : {1281, 1407, 1535, 1408}) {
    test.shape = {5, cols};
    run(test);
  }
}

TEST_CASE("a range may reach from one column to thousands", "[widths]") {
  Case test{.op = "rms_norm", .range = {{1, 3001}}};
  test.plan.storage = GENERATE(Storage::registers, Storage::streamed);
  for (const std::int64_t cols : {1, 3, 130, 3001}) {
    test.shape = {3, cols};
    run(test);
  }
}

TEST_CASE("a pick past the launch's length is no column", "[widths]") {
  const Case test{.op = "cross_entropy",
                  .shape = {2, 1301},
                  .values = {{"target", by_row({1300, 1301})}},
                  .range = {{1281, 1536}}};
  const std::vector<double> loss = run(test)["loss"];
  CHECK(std::isfinite(loss[0]));
  CHECK(std::isnan(loss[1]));
}

TEST_CASE("an invariant row has the same bits from its range's kernel", "[widths]") {
  Case test{.op = "layer_norm", .batch_invariant = true};
  test.shape = {3, GENERATE(11, 1283, 1400)};
  const Outcome exact = run(test);
  test.range = detail::range_around(test.shape.back());
  CHECK(run(test).outputs == exact.outputs);
}

}  // namespace
}  // namespace rowjit::testing
