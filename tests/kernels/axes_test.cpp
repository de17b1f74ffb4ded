// Named axes, and rows by index.
#include <algorithm>
#include <cmath>

#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

// A kernel serves any sizes of its axes, so these cost no more builds.
void run_at_sizes(const Formula& formula, Case test, const std::string& outer,
                  const std::string& inner) {
  for (const auto& [first, second] : {std::pair(3, 3), {1, 7}, {9, 1}, {2, 21}, {0, 2}, {2, 0}}) {
    test.axes[outer] = first;
    test.axes[inner] = second;
    CAPTURE(formula.text(), first, second);
    for (const std::string& op : {formula.op(), formula.backward_op()}) {
      test.op = op;
      run(test);
    }
  }
}

const Values some_slots = [](std::int64_t row, std::int64_t) {
  return static_cast<double>(row * 2 - 1);
};

TEST_CASE("adaLN", "[axes]") {
  run_at_sizes(example("adaln"), {.shape = {GENERATE(1152, 333)}, .dtype = DType::bf16}, "batch",
               "tokens");
}

TEST_CASE("adaLN with its gated residual", "[axes]") {
  run_at_sizes(example("gated_adaln"), {.shape = {384}}, "batch", "tokens");
}

TEST_CASE("rotary embeddings", "[axes]") {
  for (const char* name : {"norm_rotary_cache", "partial_rotary", "interleaved_rotary"}) {
    const Case test{.shape = {128},
                    .dtype = DType::bf16,
                    .values = {{"slot", some_slots}},
                    .axes = {{"positions", 128}, {"slots", 12}}};
    run_at_sizes(example(name), test, "tokens", "heads");
  }
}

TEST_CASE("partial rotary leaves the rest as it is, in place in a slice of a packed tensor",
          "[axes]") {
  const Layout in_packed{.strides = {3 * 64 * 5, 64, 1}};
  const Outcome outcome =
      run({.op = example("partial_rotary").op(),
           .shape = {64},
           .values = {{"x", [](std::int64_t,
                               std::int64_t column) { return static_cast<double>(column); }}},
           .layouts = {{"x", in_packed}, {"y", in_packed}},
           .in_place = {{"y", "x"}},
           .axes = {{"tokens", 3}, {"heads", 5}, {"positions", 64}}});
  CHECK(outcome["y"][32] == 32);
  CHECK(outcome["y"].back() == 63);
}

TEST_CASE("gradients are summed over whichever axes their inputs lack", "[axes]") {
  const Formula formula(R"(
    in x[batch, tokens, heads, cols], w[cols], a[heads, batch, cols], b[heads, cols / 2], c[batch]
    out y[heads, tokens, batch, cols] = (x * w + a) * interleave(b, b * c))");
  run_at_sizes(formula, {.shape = {48}, .axes = {{"heads", 3}}}, "batch", "tokens");
}

TEST_CASE("a norm's weight may vary along any axes", "[axes]") {
  for (const Shape& leading : {Shape{2, 1, 1}, Shape{2, 1, 3}, Shape{5, 1}, Shape{2, 5, 3}}) {
    const Layout shared{.leading = leading};
    for (const char* op : {"layer_norm", "layer_norm_backward"}) {
      run({.op = op, .shape = {2, 5, 3, 96}, .layouts = {{"weight", shared}, {"dweight", shared}}});
    }
  }
}

TEST_CASE("no index reaches outside a table", "[axes]") {
  const Formula formula(R"(
    in x[rows, cols], i[rows]: i64, real[n, cols], whole[n, cols]: i32, one[n]
    out a = real[i] + one[i]
    out b = whole[i]
    out c[n at i, cols] = x
    out d[n at i] = sum(x))");
  const Outcome outcome = run({.op = formula.op(),
                               .shape = {7, 16},
                               .values = {{"i", by_row({-1, 3, 0x1p32, -0x1p63, 0x1p62, 2, 2})}},
                               .axes = {{"n", 3}}});
  CHECK(std::ranges::count_if(outcome["a"], [](double each) { return std::isnan(each); }) ==
        5 * 16);
  CHECK(std::ranges::count(outcome["b"], -1) == 5 * 16);
  // The rows that no index names keep their poison.
  CHECK(std::ranges::count_if(outcome["c"], [](double each) { return std::isnan(each); }) ==
        2 * 16);
  run({.op = formula.op(), .shape = {2, 16}, .axes = {{"n", 0}}});
}

TEST_CASE("an index may follow from the row", "[axes]") {
  const Formula formula(
      "in x[rows, cols], t[heads, n at 1, cols], u[n, cols]\nout y = x * u[argmax(x) % 4] + t");
  for (const std::string& op : {formula.op(), formula.backward_op()}) {
    run({.op = op, .shape = {3, 520}, .axes = {{"n", 4}, {"heads", 2}}});
  }
}

TEST_CASE("the weighted combining of experts", "[axes]") {
  const Formula formula = example("combine_experts");
  const auto slots = [](std::int64_t row, std::int64_t k) {
    return static_cast<double>((row * 8 + k) * 7 % 41 - 1);
  };
  for (const std::string& op : {formula.op(), formula.backward_op()}) {
    const Outcome outcome = run({.op = op,
                                 .shape = {1024},
                                 .dtype = DType::bf16,
                                 .values = {{"slot", slots}},
                                 .axes = {{"tokens", 5}, {"slots", 40}}});
    CHECK(std::isfinite(outcome.outputs.begin()->second.front()));
  }
}

}  // namespace
}  // namespace rowjit::testing
