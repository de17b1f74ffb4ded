// argmax and top-k. compute-sanitizer runs over these too.
#include <cmath>
#include <limits>

#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();

Case topk(const Shape& shape, int k, DType dtype = DType::f32) {
  return {"topk", shape, dtype, {{"k", std::to_string(k)}}, {{"k", k}}};
}

// A row for each way to upset a selection.
constexpr std::int64_t awkward_rows = 8;
double awkward(std::int64_t row, std::int64_t column) {
  const auto place = static_cast<double>(column);
  const std::array<double, awkward_rows> values{3 * std::sin(place * place),
                                                place,
                                                -place,
                                                1,
                                                std::nan(""),
                                                column % 11 == 5 && column < 30 ? place : -inf,
                                                column % 2 == 0 ? -0.0 : 0.0,
                                                column % 9 == 4   ? std::nan("")
                                                : column % 5 == 0 ? inf
                                                                  : std::sin(place)};
  return values.at(row % awkward_rows);
}

TEST_CASE("top-k in every kind of plan", "[selection]") {
  Case test;
  SECTION("several rows to a warp") { test = topk({awkward_rows + 3, 32}, 4); }
  SECTION("a warp") { test = topk({awkward_rows + 1, 387}, 10, DType::bf16); }
  SECTION("the whole row") { test = topk({awkward_rows, 3}, 3, DType::f16); }
  SECTION("a block") { test = topk({awkward_rows, 4099}, 50, DType::bf16); }
  SECTION("the whole of a longer row") { test = topk({awkward_rows, 100}, 100); }
  SECTION("more winners than threads") { test = topk({awkward_rows, 9001}, 300, DType::bf16); }
  SECTION("many tiles") {
    test = topk({awkward_rows, 3001}, 7);
    test.plan = {.vectors_per_thread = 2, .threads_per_row = 64};
  }
  SECTION("a cluster, of which some blocks have too few") {
    test = topk({awkward_rows, 1100}, 50);
    test.plan = {.threads_per_row = 64, .cluster = 8};
  }
  SECTION("an element at a time") {
    test = topk({awkward_rows, 1500}, 33);
    test.plan = {.vector_width = 1};
  }
  test.values["x"] = awkward;
  run(test);
  test.scalars["smallest"] = test.scalars["unsorted"] = 1;
  run(test);
}

TEST_CASE("top-k of a vocabulary, and the most winners", "[selection]") {
  Case test = GENERATE(topk({2, 128256}, 50), topk({1, 40001}, 8192, DType::bf16));
  test.regime = detail::Regime::few_rows;
  run(test);
  test.plan.cluster = 4;
  run(test);
}

TEST_CASE("a long row is narrowed down in several rounds", "[selection]") {
  Case test = topk({2, 300001}, 1001);
  test.values["x"] = awkward;
  // Leaves room for few maxima.
  test.plan = {.threads_per_row = 64, .blocks_per_sm = 8};
  run(test);
}

TEST_CASE("NaN ranks highest, and the lower column wins a tie", "[selection]") {
  const std::int64_t cols = GENERATE(64, 5000);
  Case test = topk({awkward_rows, cols}, 8);
  test.values["x"] = awkward;
  const std::vector<double> indices = run(test)["indices"];
  const auto of_row = [&](std::ptrdiff_t row) {
    return std::vector(indices.begin() + 8 * row, indices.begin() + 8 * (row + 1));
  };
  for (const int row : {3, 4, 6}) CHECK(of_row(row) == std::vector<double>{0, 1, 2, 3, 4, 5, 6, 7});
  CHECK(of_row(5) == std::vector<double>{27, 16, 5, 0, 1, 2, 3, 4});
  CHECK(of_row(7).front() == 4);

  const Case best{.op = "argmax",
                  .shape = {awkward_rows, cols + 1},
                  .options = {{"y", "i32"}},
                  .values = {{"x", awkward}},
                  .plan = {.cluster = cols > 64 ? 4 : 1}};
  const std::vector<double> columns = run(best)["y"];
  CHECK(std::vector(columns.begin() + 1, columns.end()) ==
        std::vector<double>{static_cast<double>(cols), 0, 0, 0, 27, 0, 4});
}

TEST_CASE("a softmax over the winners, and the gradient", "[selection]") {
  Case test = GENERATE(topk({37, 160}, 6), topk({3, 4099}, 50, DType::bf16));
  if (test.shape.back() > 1024) test.plan.cluster = GENERATE(1, 2);
  test.options["indices"] = "i32";
  test.scalars["softmax"] = 1;
  const Outcome forward = run(test);

  const auto k = static_cast<std::int64_t>(test.scalars.at("k"));
  const auto given = [&](const char* name) {
    return [&, name](std::int64_t row, std::int64_t i) { return forward[name][row * k + i]; };
  };
  test.op = "topk_backward";
  test.scalars.erase("softmax");
  test.values = {{"indices", given("indices")}, {"probabilities", given("values")}};
  run(test);
  test.options["probabilities"] = "true";
  run(test);
}

TEST_CASE("a gradient for no column is dropped", "[selection]") {
  Case test = topk({2, 40}, 1);
  test.op = "topk_backward";
  test.values["indices"] = by_row({-1, 40});
  CHECK(run(test)["dx"] == std::vector<double>(80));
}

}  // namespace
}  // namespace rowjit::testing
