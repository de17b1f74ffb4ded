// Users' programs, forward and backward.
#include <algorithm>
#include <cmath>

#include "common/random_formulas.hpp"
#include "kernels/device.hpp"
#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

TEST_CASE("the manual's formulas", "[formulas]") {
  for (const char* name : {"cosine_similarity", "focal_loss", "gated_rms_norm", "l2_normalize",
                           "min_max", "sink_softmax", "z_score"}) {
    const Formula formula = example(name);
    run({formula.op(), {3, 1531}, DType::bf16});
    run({formula.backward_op(), {3, 1531}, DType::bf16});
  }
}

TEST_CASE("random formulas", "[formulas]") {
  RandomFormulas random(3, RandomFormulas::Kind::any);
  // The emulator takes a second to build a kernel.
  for (int i = 0; i < (device::is_emulated() ? 16 : 40); ++i) {
    const Formula formula(random.next());
    INFO(formula.text());
    const std::int64_t cols = 1 + random.below(std::size_t{8} << random.below(10));
    Case test{formula.op(), {1 + random.below(9), i % 2 == 0 ? cols : (cols + 7) / 8 * 8}};
    test.dtype = std::array{DType::f32, DType::f16, DType::bf16}[random.below(3)];
    if (i % 4 != 2) test.options["w"] = "true";
    if (i % 4 != 3) test.options["t"] = "true";
    if (i % 3 == 0) test.plan.cluster = 2;
    if (i % 5 == 0) test.plan.storage = Storage::streamed;
    if (i % 7 == 0) test.regime = detail::Regime::few_rows;
    run(test);
    test.op = formula.backward_op();
    test.options["ds"] = "true";
    run(test);
  }
}

TEST_CASE("no name collides with CUDA or with generated code", "[formulas]") {
  const Formula formula(R"(
    in threadIdx[rows, cols], Plan[cols], float[rows], row, x_tile[rows, cols], x[rows, cols], rows: i64
    in x_[cols], x__[cols], NULL = 2
    tile = threadIdx * Plan + x_tile * x + x_ * x__
    exp = exp(tanh(tile))
    at = sum(exp) + float
    exchange = at * row + rows * NULL
    exchange = exchange + 1
    out return = exp / exchange
    out sums = sum_rows(at)
    out total = at
    out f32 = sum_rows(tile))",
                        "*/ #include");
  for (const std::string& op : {formula.op(), formula.backward_op()}) {
    run({.op = op, .shape = {3, 40}, .scalars = {{"row", 0.5}, {"rows", 3}}});
  }
}

TEST_CASE("every dtype in and out", "[formulas]") {
  const Formula formula(R"(
    in a[rows, cols]: e4m3, b[rows, cols]: e5m2, c[rows, cols]: i8, keep[cols]: bool, flag[rows]: bool, gain[cols]: i8
    out p: e5m2 = where(keep, a * 30000, b)
    out q: e4m3 = b * c * 100
    out r: i8 = a * gain * 30
    out s = (a > b) != flag
    out count: i32 = i64(sum(s)) - argmax(c)
    out any = max(s) > 0)");
  const auto every_third = [](std::int64_t row, std::int64_t column) {
    return (row + column) % 3 == 0 ? 1.0 : 0.0;
  };
  Case test{.op = formula.op(),
            .shape = {3, 1024},
            .dtype = DType::e4m3,
            .values = {{"keep", every_third}, {"flag", every_third}}};
  SECTION("aligned") {}
  SECTION("shifted") { test.shape = {3, 1021}; }
  SECTION("in pairs") { test.plan.vector_width = 2; }
  SECTION("unaligned") { test.layouts["b"].offset = 1; }
  run(test);
}

TEST_CASE("a pick sees its row as it was, though an output takes its place", "[formulas]") {
  const Formula formula(
      "in x[rows, cols]\nfirst = pick(x, 0)\nout y = x - first - pick(x * first, cols - 1)");
  run({.op = formula.op(),
       .shape = {5, 4000},
       .in_place = {{"y", "x"}},
       .plan = {.cluster = GENERATE(1, 4)}});
}

TEST_CASE("a value is the same in every pass", "[formulas]") {
  const std::string scaled = GENERATE("x * s", "x / s", "x * s + x * x");
  const std::string start = "in x[rows, cols], s = 0.3\nz = " + scaled + "\n";
  const Outcome gaps = run(
      {Formula(start + "out y = minimum(z - min(z), max(z) - z)").op(), {16, 4096}, DType::bf16});
  CHECK(std::ranges::min(gaps["y"]) == 0);
  // The check allows much here, because z itself may be off by 16.
  const Outcome shares = run_unchecked({.op = Formula(start + "out y = softmax(z)").op(),
                                        .shape = {4096},
                                        .dtype = DType::bf16,
                                        .values = {{"x", all(-1e9)}}});
  CHECK(shares["y"].front() == 1.0 / 4096);
}

TEST_CASE("a formula of very much arithmetic is not unrolled", "[formulas]") {
  std::string text = "in x[rows, cols], w[cols]\n";
  for (int i = 0; i < 8; ++i) text += "x = pow(1 + sigmoid(x), w)\n";
  const Formula formula(text + "out y = x / sum(x)");
  CHECK(run({formula.op(), {3, 9001}, DType::bf16}).plan.vectors_per_thread == 1);
  CHECK(run({formula.backward_op(), {3, 9000}, DType::bf16}).plan.vector_width == 1);
}

TEST_CASE("counts are exact", "[formulas]") {
  const Formula formula(R"(
    in x[rows, cols], t[rows]: i64
    out rank = sum(x >= pick(x, t))
    out whole: i32 = sum(x >= pick(x, t))
    out large: i64 = sum((x == 0) * col * 1000003) + sum(col))");
  const Outcome outcome = run({.op = formula.op(),
                               .shape = {1, 1001},
                               .dtype = DType::bf16,
                               .values = {{"x", all(0)}},
                               .plan = {.cluster = GENERATE(1, 2)}});
  CHECK(outcome["rank"][0] == 1001);
  CHECK(outcome["whole"][0] == 1001);
  CHECK(outcome["large"][0] == 500500.0 * 1000004);
}

TEST_CASE("the mean of no rows is NaN", "[formulas]") {
  const Formula formula(R"(
    in x[rows, cols], w[cols]
    out a = w * mean_rows(x) + sum_rows(x * x)
    out b = mean_rows(sum(x))
    out c = sum_rows(x) / 2)");
  const Outcome outcome = run({formula.op(), {0, 8}});
  CHECK(std::isnan(outcome["a"][7]));
  CHECK(std::isnan(outcome["b"][0]));
  CHECK(outcome["c"][7] == 0);
}

TEST_CASE("formulas that read little or nothing", "[formulas]") {
  for (const char* body : {"out y[rows, cols] = t", "out y = t * 2", "out y = cols / 4",
                           "out y = pick(x, 1) + sum(w)"}) {
    run({Formula(std::string("in x[rows, cols], w[cols], t[rows]\n") + body).op(), {5, 100}});
  }
}

}  // namespace
}  // namespace rowjit::testing
