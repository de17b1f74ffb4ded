// Parts of a row, groups, selections and integers in formulas.
#include <algorithm>
#include <cstdlib>

#include "common/random_formulas.hpp"
#include "kernels/device.hpp"
#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

void run_both_ways(const Formula& formula, Case test) {
  INFO(formula.text());
  test.op = formula.op();
  run(test);
  test.op = formula.backward_op();
  test.in_place.clear();
  run(test);
}

Formula of_x(const std::string& body) { return Formula("in x[rows, cols]\n" + body); }

TEST_CASE("random formulas with parts", "[parts]") {
  const char* const seed = std::getenv("ROWJIT_TEST_SEED");
  RandomFormulas random(seed != nullptr ? std::stoi(seed) : 1, RandomFormulas::Kind::any);
  for (int i = 0; i < (device::is_emulated() ? 4 : 8); ++i) {
    const Formula formula(random.next_with_parts());
    Case test{
        .shape = {4 * (2 + random.below(std::size_t{2} << random.below(8)))},
        .dtype = std::array{DType::f32, DType::f16, DType::bf16}[random.below(3)],
        .options = {{"z", "f32"}},
        .values = {{"slot", [](std::int64_t row, std::int64_t) { return 1.0 * row * 3 - 1; }}},
        .axes = {{"batch", 1 + random.below(3)},
                 {"tokens", 1 + random.below(5)},
                 {"entries", 5},
                 {"slots", 40}}};
    if (i % 2 == 0) test.shape[0] = (test.shape[0] + 31) / 32 * 32;
    if (i % 5 == 1) test.plan.storage = Storage::streamed;
    if (i % 7 == 2) test.regime = detail::Regime::few_rows;
    if (i % 6 == 4) test.layouts["x"].offset = 1;
    test.batch_invariant = i % 8 == 4;
    test.allows_ties = true;
    run_both_ways(formula, test);
  }
}

TEST_CASE("packed SwiGLU to fp8", "[parts]") {
  run_both_ways(example("swiglu_fp8"), {.shape = {3, 1408}, .dtype = DType::bf16});
  const Outcome zeros =
      run({.op = example("swiglu_fp8").op(), .shape = {2, 201}, .values = {{"x", all(0)}}});
  CHECK(zeros["y"] == std::vector<double>(402));
  CHECK(zeros["scale"] == std::vector<double>(4, 1e-10F / 448));
}

TEST_CASE("groups of any size, on long rows too", "[parts]") {
  const auto [by, cols] =
      GENERATE(std::pair(512, 70000), std::pair(96, 960), std::pair(4096, 10000), std::pair(5, 35));
  const std::string groups = ", by=" + std::to_string(by) + ")";
  run_both_ways(of_x("out m = mean(x" + groups + "\nout y = (x - m) * rsqrt(var(x" + groups +
                     " + 1e-5) / max(x)"),
                {.shape = {2, cols}, .in_place = {{"y", "x"}}});
}

TEST_CASE("routers", "[parts]") {
  run_both_ways(example("router"), {.shape = {5, 160}, .options = {{"bias", "true"}}});
  run_both_ways(example("grouped_router"), {.shape = {5, 256}});
}

TEST_CASE("a group that is dropped loses to any score", "[parts]") {
  const Formula formula = of_x(
      "merit = sum(pick(x, top(x, 2, by=2)), by=2)\n"
      "out experts = top(where(repeat(scatter(1, top(merit, 1), cols / 2), 2), x, -inf), 2)");
  CHECK(run({.op = formula.op(),
             .shape = {4},
             .values = {{"x", by_column({-0.1, -0.2, -0.5, -0.6})}}})["experts"] ==
        std::vector<double>{0, 1});
}

TEST_CASE("arithmetic around the top of a long row", "[parts]") {
  const Formula lone = of_x("best = top(abs(x), 40)\nout i = best\nout y = softmax(pick(x, best))");
  CHECK(
      run({.op = lone.op(), .shape = {2, 30001}, .regime = detail::Regime::few_rows}).plan.cluster >
      1);
  run_both_ways(of_x("p = softmax(x)\nout y = where(x >= min(pick(x, top(x, 50))), p, 0) * "
                     "sum(pick(x, top(-x, 3))[1:])"),
                {.shape = {2, 5000}});
}

TEST_CASE("integer matrices are exact", "[parts]") {
  const Formula formula(R"(
    in x[rows, cols], words[rows, cols]: i32, bytes[rows, cols / 2]: u8, wide[cols]: i64
    out sum: i32 = words * 3 + wide + interleave(bytes & 15, bytes >> 4)
    out packed = u8(x[0::2] * 9) % 16 | u8(x[1::2] * 9) << 4 & 255
    out nibbles: u8 = bytes * 3
    out third = pick(words, 2)
    out none = pick(words, -1))");
  const Outcome outcome = run(
      {.op = formula.op(),
       .shape = {2, GENERATE(64, 70)},
       .values = {{"words", all(0x1000001)}, {"bytes", all(0xf2)}, {"wide", all(0x100000001)}}});
  CHECK(outcome["sum"][0] == 0x3000006);
  CHECK(outcome["sum"][1] == 0x3000013);
  CHECK(outcome["nibbles"][0] == 0xd6);
  CHECK(outcome["third"][1] == 0x1000001);
  CHECK(outcome["none"][1] == -1);
}

TEST_CASE("a grammar's bitmask", "[parts]") {
  const auto bits = [](std::int64_t row, std::int64_t word) {
    return -123456789.0 + 77777777 * ((row + word) % 20);
  };
  run_both_ways(
      example("grammar_bitmask"),
      {.shape = {2, GENERATE(4104, 1001)}, .dtype = DType::bf16, .values = {{"mask", bits}}});
}

TEST_CASE("what a load skips is not read", "[parts]") {
  const Formula formula(
      "in x[rows, cols], z[rows, cols], n[rows]: i64\n"
      "out y = softmax(load(x, col < n, -inf)) + load(z, n > 8, 0)");
  // The emulator faults on a read of these.
  run({.op = formula.op(),
       .shape = {2, 4096},
       .values = {{"n", all(8)}},
       .layouts = {{"x", {.readable_columns = 8}}, {"z", {.readable_columns = 0}}},
       .plan = {.storage = GENERATE(Storage::registers, Storage::streamed)}});
}

TEST_CASE("a cluster adds a scatter to its row in place", "[parts]") {
  const Formula formula(
      "in x[rows, cols], i[rows, 8]: i32\nout y = x + scatter(pick(x, i), i % 4000, cols)");
  run({.op = formula.op(), .shape = {2, 8192}, .in_place = {{"y", "x"}}, .plan = {.cluster = 4}});
}

TEST_CASE("what odd rows pick from pairs, or default to, is read safely", "[parts]") {
  run({.op = Formula("in x[rows, cols], z[rows, 2 * cols + 1], t[rows]: i64\nout y = x * pick(z[:2 "
                     "* cols:2] * z[1:2 * cols:2], t)")
                 .op(),
       .shape = {4, 1023}});
  run({.op = Formula("in x[rows, cols], n[rows]: i64, b[rows, cols]? = softmax(x, by=64)\nout y = "
                     "load(b, col < n, 0)")
                 .op(),
       .shape = {4, 256}});
}

TEST_CASE("a row whose parts change places cannot be in place", "[parts]") {
  run({.op = of_x("out y = concat(x[cols / 2:], x[:cols / 2])").op(),
       .shape = {3, 8192},
       .in_place = {{"y", "x"}}});
  CHECK_THROWS_WITH(run({.op = of_x("out y = concat(x[8:], x[:8])").op(),
                         .shape = {3, 64},
                         .in_place = {{"y", "x"}}}),
                    containing("y cannot replace x"));
}

}  // namespace
}  // namespace rowjit::testing
