// Inputs on which careless arithmetic goes wrong, each with its right value.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double largest_float = std::numeric_limits<float>::max();

bool all_nan(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double value) { return std::isnan(value); });
}

Outcome run_on(const std::string& op, const Shape& shape, const Values& x) {
  return run({.op = op, .shape = shape, .values = {{"x", x}}});
}

TEST_CASE("padding is not counted in an odd width", "[numbers]") {
  const DType dtype = GENERATE(DType::f32, DType::bf16);
  const Outcome outcome = run(
      {.op = "cross_entropy", .shape = {2, 50257}, .dtype = dtype, .values = {{"x", all(-20)}}});
  for (const double loss : outcome["loss"]) CHECK_THAT(loss, near(10.824905, 1e-6));
}

TEST_CASE("threads and blocks that see only -inf do no harm", "[numbers]") {
  const Values x = one_among(-infinity, 50000, 10);
  const Case test{
      .op = "cross_entropy", .shape = {1, 100000}, .values = {{"x", x}, {"target", all(50000)}}};
  CHECK(run(test)["loss"][0] == 0);
  const std::vector<double> y = run_on("softmax", {1, 100000}, x)["y"];
  CHECK(y[50000] == 1);
  CHECK(std::ranges::count(y, 0) == 99999);
}

TEST_CASE("huge finite logits neither overflow nor pass for -inf", "[numbers]") {
  for (const double value : {-1e5, -largest_float, largest_float}) {
    for (const double scale : {1.0, 4.0, -4.0, 0.3, largest_float}) {
      const Case test{.op = "softmax",
                      .shape = {4},
                      .scalars = {{"scale", scale}},
                      .values = {{"x", all(value)}}};
      CHECK(run(test)["y"] == std::vector(4, 0.25));
    }
  }
}

TEST_CASE("a row of -inf", "[numbers]") {
  CHECK(all_nan(run_on("softmax", {1, 64}, all(-infinity))["y"]));
  CHECK(all_nan(run_on("log_softmax", {1, 64}, all(-infinity))["y"]));
  CHECK(all_nan(run_on("cross_entropy", {1, 64}, all(-infinity))["loss"]));
  CHECK(run_on("logsumexp", {1, 64}, all(-infinity))["y"][0] == -infinity);
  CHECK(run_on("max", {1, 64}, all(-infinity))["y"][0] == -infinity);
}

TEST_CASE("a row with +inf", "[numbers]") {
  const Values x = one_among(1, 9, infinity);
  CHECK(all_nan(run_on("softmax", {1, 64}, x)["y"]));
  CHECK(run_on("logsumexp", {1, 64}, x)["y"][0] == infinity);
  CHECK(run_on("sum", {1, 64}, x)["y"][0] == infinity);
}

TEST_CASE("a NaN spoils its own row, and no other", "[numbers]") {
  const Values x = [](std::int64_t row, std::int64_t column) {
    return row == 0 && column == 9 ? not_a_number : std::sin(column);
  };
  for (const OperationInfo& info : operations()) {
    // Selections have a rule of their own, and the merge has no x.
    const bool selects = info.name == "argmax" || info.name == "topk";
    // In rotary it spoils only its own pair.
    if (info.name == "rotary") continue;
    // Its x is a table.
    if (info.name == "combine_experts") continue;
    if (info.name.ends_with("_backward") || selects || info.operands.front().name != "x") continue;
    CAPTURE(info.name);
    const std::vector<double> y = run_on(info.name, {2, 64}, x).outputs.begin()->second;
    const auto second_row = y.begin() + std::ssize(y) / 2;
    CHECK(all_nan({y.begin(), second_row}));
    CHECK(std::isfinite(std::accumulate(second_row, y.end(), 0.0)));
  }
}

TEST_CASE("log(sum) is not lost beside a large maximum", "[numbers]") {
  const Outcome outcome = run_on("log_softmax", {3}, all(-1e7));
  for (const double y : outcome["y"]) CHECK_THAT(y, near(-1.0986123, 1e-6));
  CHECK_THAT(run_on("cross_entropy", {3}, all(-1e7))["loss"][0], near(1.0986123, 1e-6));
}

TEST_CASE("a small loss survives 16-bit logits", "[numbers]") {
  const Case test{.op = "cross_entropy",
                  .shape = {1, 32000},
                  .dtype = DType::bf16,
                  .values = {{"x", one_among(0, 7, 17.25)}, {"target", all(7)}}};
  CHECK_THAT(run(test)["loss"][0], near(std::log1p(31999 * std::exp(-17.25)), 2e-3));
}

TEST_CASE("the variance does not cancel beside a large mean", "[numbers]") {
  std::mt19937 random(1);
  std::normal_distribution<float> normal(1000, 1);
  Case test{.op = "layer_norm", .shape = {3, 769}, .options = {{"weight", "false"}}};
  test.values["x"] = [&](std::int64_t, std::int64_t) { return normal(random); };
  test.plan.cluster = GENERATE(1, 4);
  CHECK(run(test).checks.front().largest_error < 2e-4);
}

TEST_CASE("a constant row has no variance at all", "[numbers]") {
  const Case test{.op = "layer_norm",
                  .shape = {3, 769},
                  .options = {{"weight", "false"}},
                  .values = {{"x", all(1000.1)}}};
  CHECK(std::ranges::count(run(test)["y"], 0) == 3L * 769);
}

TEST_CASE("16-bit rows are summed in fp32 and rounded once", "[numbers]") {
  Case test{.op = "sum", .shape = {20500}, .dtype = DType::f16, .values = {{"x", all(1)}}};
  CHECK(run(test)["y"][0] == 20496);
  test.op = "mean";
  test.values["x"] = all(9.6015625);
  CHECK(run(test)["y"][0] == 9.6015625);
  const Case zeros{
      .op = "cross_entropy", .shape = {2, 14749}, .dtype = DType::f16, .values = {{"x", all(0)}}};
  CHECK_THAT(run(zeros)["loss"][1], near(9.598931, 1e-6));
}

TEST_CASE("the weight's offset is added in fp32", "[numbers]") {
  const Case test{.op = "rms_norm",
                  .shape = {64},
                  .dtype = DType::bf16,
                  .options = {{"y", "f32"}},
                  .scalars = {{"eps", 0}, {"weight_offset", 1}},
                  .values = {{"x", all(1)}, {"weight", all(0x1p-8)}}};
  CHECK_THAT(run(test)["y"][0], near(1.00390625, 1e-6));
}

TEST_CASE("the norm sees the residual sum as it is stored", "[numbers]") {
  Case test{.op = "layer_norm",
            .shape = {64},
            .dtype = DType::bf16,
            .options = {{"residual", "true"}, {"mean", "true"}},
            .values = {{"x", all(1)}, {"residual", all(0x1p-9)}}};
  CHECK(run(test)["mean"][0] == 1);
  test.options["residual_out"] = "f32";
  CHECK(run(test)["mean"][0] == 1 + 0x1p-9);
}

TEST_CASE("targets that are ignored or out of range are never used as an index", "[numbers]") {
  Case test{.op = "cross_entropy", .shape = {6, 10}, .values = {{"x", all(0)}}};
  test.options["target"] = GENERATE("i32", "i64");
  const double far = test.options["target"] == "i64" ? 0x1p32 + 3 : 0x1p31 - 1;
  test.values["target"] = by_row({-100, 10, -1, far, 3, 9});
  std::vector<double> loss = run(test)["loss"];
  CHECK(loss[0] == 0);
  CHECK(all_nan({loss[1], loss[2], loss[3]}));
  CHECK_THAT(loss[4], near(std::log(10), 1e-6));

  test.scalars["ignore_index"] = 3;
  loss = run(test)["loss"];
  CHECK(all_nan({loss[0], loss[3]}));
  CHECK(loss[4] == 0);
}

TEST_CASE("an ignored row has loss 0 whatever it holds", "[numbers]") {
  const Case test{
      .op = "cross_entropy",
      .shape = {5, 10},
      .values = {{"x", by_row({0, 1, not_a_number, infinity, -infinity})}, {"target", all(-100)}}};
  CHECK(run(test)["loss"] == std::vector(5, 0.0));
}

}  // namespace
}  // namespace rowjit::testing
