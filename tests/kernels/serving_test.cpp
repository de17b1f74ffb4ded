// Routers, quantization and the other steps of an inference server, where they tend to go wrong.
#include <cmath>
#include <limits>

#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

using Numbers = std::map<std::string, double>;
using Row = std::vector<double>;

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

Values table(const std::vector<Row>& rows) {
  return [=](std::int64_t row, std::int64_t column) { return rows.at(row).at(column); };
}

void check_near(const Row& got, const Row& expected) {
  REQUIRE(got.size() == expected.size());
  for (std::size_t i = 0; i < got.size(); ++i) CHECK_THAT(got[i], near(expected[i], 1e-6));
}

// A compiled number is both an argument and an option of the kernel.
Case with_numbers(Case test, const Numbers& numbers) {
  test.scalars = numbers;
  for (const Operand& operand : operation(test.op).operands) {
    if (!operand.is_compiled || !numbers.contains(operand.name)) continue;
    test.options[operand.name] = std::to_string(std::lround(numbers.at(operand.name)));
  }
  return test;
}

TEST_CASE("DeepSeek-V3's router", "[serving]") {
  Case test = with_numbers({"route", {5, 256}, DType::f32, {{"bias", "f32"}, {"experts", "i32"}}},
                           {{"k", 8},
                            {"sigmoid", 1},
                            {"normalize", 1},
                            {"scale", 2.5},
                            {"groups", 8},
                            {"top_groups", 4}});
  test.regime = detail::Regime::few_rows;
  run(test);
}

TEST_CASE("routers score by softmax, before or after the choice", "[serving]") {
  Case test{.op = "route",
            .shape = {1, 4},
            .values = {{"logits", by_column({0, std::log(4), std::log(2), 0})}}};
  const Outcome before = run(with_numbers(test, {{"k", 2}}));
  CHECK(before["experts"] == Row{1, 2});
  check_near(before["weights"], {0.5, 0.25});

  test.options["bias"] = "true";
  test.values["bias"] = by_column({0, 0, 0, 1});
  const Outcome after = run(with_numbers(test, {{"k", 2}, {"score_after", 1}}));
  CHECK(after["experts"] == Row{1, 3});
  check_near(after["weights"], {0.8, 0.2});
}

TEST_CASE("a dropped group's experts never win", "[serving]") {
  // The biased scores are -0.1, -0.2, -0.5 and -0.6.
  const Case negative{.op = "route",
                      .shape = {1, 4},
                      .options = {{"bias", "true"}},
                      .values = {{"logits", all(0)}, {"bias", by_column({-0.6, -0.7, -1, -1.1})}}};
  const Outcome outcome =
      run(with_numbers(negative, {{"k", 2}, {"sigmoid", 1}, {"groups", 2}, {"top_groups", 1}}));
  CHECK(outcome["experts"] == Row{0, 1});
  CHECK(outcome["weights"] == Row{0.5, 0.5});

  const Case masked{.op = "route",
                    .shape = {1, 6},
                    .values = {{"logits", by_column({1, 1, 1, -inf, 2, -inf})}},
                    .allows_ties = true};
  CHECK(run(with_numbers(
            masked, {{"k", 2}, {"groups", 2}, {"top_groups", 1}, {"group_max", 1}}))["experts"] ==
        Row{4, 3});
}

TEST_CASE("a padding row has no experts, and scores that underflow give no NaN", "[serving]") {
  const Case test{
      .op = "route",
      .shape = {3, 4},
      .options = {{"valid", "true"}},
      .values = {
          {"logits", table({{nan, nan, nan, nan}, {-400, -300, -200, -500}, {0, -1, 0, -1}})},
          {"valid", by_row({0, 1, 1})}}};
  const Outcome outcome =
      run_unchecked(with_numbers(test, {{"k", 2}, {"sigmoid", 1}, {"normalize", 1}}));
  CHECK(outcome["experts"] == Row{-1, -1, 2, 1, 0, 2});
  check_near(outcome["weights"], {0, 0, 0, 0, 0.5, 0.5});
}

TEST_CASE("a router's backward follows the saved experts, and gives a padding row 0", "[serving]") {
  // No choice would take experts 3 and 1 among equals.
  const Case test{.op = "route_backward",
                  .shape = {2, 4},
                  .values = {{"logits", by_row({0, nan})},
                             {"experts", table({{3, 1}, {-1, -1}})},
                             {"dweights", by_column({16, 0})}}};
  const auto gradient = [&](const Numbers& numbers) {
    return run(with_numbers(test, numbers))["dlogits"];
  };
  check_near(gradient({{"k", 2}}), {-1, -1, -1, 3, 0, 0, 0, 0});
  check_near(gradient({{"k", 2}, {"score_after", 1}}), {0, -4, 0, 4, 0, 0, 0, 0});
  check_near(gradient({{"k", 2}, {"sigmoid", 1}, {"normalize", 1}, {"scale", 3}}),
             {0, -6, 0, 6, 0, 0, 0, 0});
}

TEST_CASE("a router's groups must fit its row", "[serving]") {
  const auto plan = [](const std::map<std::string, std::string>& options) {
    return plan_of({"route", 12, DType::f32, options});
  };
  CHECK_THROWS_WITH(plan({{"k", "13"}}), "route: k is 13, but a row has 12 columns");
  CHECK_THROWS_WITH(plan({{"groups", "3"}}), "route: groups needs top_groups");
  CHECK_THROWS_WITH(plan({{"top_groups", "3"}}), "route: top_groups needs groups");
  CHECK_THROWS_WITH(plan({{"groups", "2"}, {"top_groups", "3"}}),
                    "route: top_groups is 3, but groups is 2");
  CHECK_THROWS_WITH(plan({{"groups", "5"}, {"top_groups", "1"}}),
                    containing("does not divide the row's 12 columns"));
  CHECK_THROWS_WITH(plan({{"k", "5"}, {"groups", "3"}, {"top_groups", "1"}}),
                    containing("only 4 experts"));
  CHECK_THROWS_WITH(plan({{"groups", "12"}, {"top_groups", "1"}}), containing("set group_max"));
  CHECK(source_of({"route", 12, DType::f32, {{"groups", "0"}}}) == source_of({"route", 12}));
}

TEST_CASE("a group of zeros has a finite scale, the same in each layout", "[serving]") {
  Case test{
      .op = "quantized_swiglu",
      .shape = {17, 256},
      .dtype = DType::bf16,
      .options = {{"group_scale", "true"}},
      .scalars = {{"floor", 1e-4}},
      .values = {{"up", [](std::int64_t, std::int64_t column) { return column < 128 ? 0 : 2; }}}};
  const Outcome by_rows = run(test);
  CHECK_THAT(by_rows["group_scale"][0] * 448, near(1e-4, 1e-6));
  CHECK(Row(by_rows["y"].begin(), by_rows["y"].begin() + 128) == Row(128, 0));

  test.layouts["group_scale"].strides = {1, 20};
  CHECK(run(test).outputs == by_rows.outputs);
}

TEST_CASE("a power-of-two scale is rounded up exactly", "[serving]") {
  constexpr float largest = 0.013671875F;
  const float just_above = std::nextafter(largest, 1.0F);
  const Outcome outcome = run({.op = "quantize",
                               .shape = {3, 128},
                               .options = {{"group_scale", "true"}},
                               .scalars = {{"power_of_two", 1}},
                               .values = {{"x", by_row({-largest, just_above, 0})}},
                               .allows_ties = true});
  CHECK(outcome["group_scale"] == Row{0x1p-15, 0x1p-14, 0x1p-126});
  CHECK(outcome["y"].front() == -448);
  CHECK(outcome["y"].back() == 0);

  float scale = 0;
  std::uint8_t y = 0;
  const std::vector<Argument> arguments{{"x", ConstView{&largest, DType::f32, {1}}},
                                        {"power_of_two", 1},
                                        {"y", View{&y, DType::e4m3, {1}}},
                                        {"scale", View{&scale, DType::f32}}};
  interpret("quantize", arguments);
  CHECK(scale == 0x1p-15F);
}

TEST_CASE("a norm's scale takes a floor and a power of two, unless it is static", "[serving]") {
  const Outcome outcome = run({.op = "quantized_rms_norm",
                               .shape = {2, 200},
                               .dtype = DType::bf16,
                               .scalars = {{"floor", 1000}, {"power_of_two", 1}}});
  CHECK(outcome["scale"] == Row{4, 4});
  CHECK_THROWS_WITH(
      plan_of({"quantize", 8, DType::f32, {{"static_scale", "true"}, {"floor", "true"}}}),
      containing("floor is for a scale that is fitted"));
}

TEST_CASE("a Hadamard transform has a power of two of columns", "[serving]") {
  const Case test{
      .op = "hadamard", .shape = {1, 8}, .values = {{"x", by_column({1, 2, 3, 4, 0, 0, 0, 1})}}};
  check_near(run(with_numbers(test, {{"group", 4}, {"scale", 2}}))["y"],
             {10, -2, -4, 0, 1, -1, -1, 1});
  run(with_numbers({"quantized_hadamard", {3, 384}, DType::bf16, {{"group_scale", "true"}}},
                   {{"group", 128}}));

  for (const std::int64_t cols : {12, 65536})
    CHECK_THROWS_WITH(plan_of({"hadamard", cols}), containing("a power of two, up to 32768"));
  for (const char* group : {"6", "8"}) {
    CHECK_THROWS_WITH(plan_of({"quantized_hadamard", 12, DType::f32, {{"group", group}}}),
                      containing("a power of two that divides the row's 12 columns"));
  }
  float row[12]{};
  const View x{row, DType::f32, {12}};
  CHECK_THROWS_WITH(interpret("hadamard", {{"x", x}, {"y", x}}),
                    containing("a row has 12 columns"));
}

TEST_CASE("a packed projection is normalized, rotated and cached in place", "[serving]") {
  const Case test{.op = "norm_rotary_cache",
                  .shape = {128},
                  .dtype = DType::bf16,
                  .options = {{"q_weight", "true"},
                              {"cos", "f32"},
                              {"sin", "f32"},
                              {"k_cache", "e4m3"},
                              {"k_scale", "true"}},
                  .values = {{"position", by_row({4, 0, 2})}, {"slot", by_row({3, 0, 1})}},
                  .in_place = {{"y", "qkv"}},
                  .axes = {{"tokens", 3}, {"heads", 7}, {"positions", 5}, {"entries", 8}}};
  CHECK(run(with_numbers(test, {{"q_heads", 3}, {"kv_heads", 2}, {"weight_offset", 1}}))
            .plan.vector_width == 8);
}

TEST_CASE("only queries and keys turn, and a padding token leaves the caches alone", "[serving]") {
  // The last slot, times the two heads, would wrap around to the first entry.
  const std::vector<double> slots{1, -1, 3, -0x1p63};
  const Values heads = [](std::int64_t row, std::int64_t column) {
    return row >= 5 ? nan : Row{1, 0, 0, 0, 0, 0, 2, 3}.at(column) * static_cast<double>(row + 1);
  };
  Case test{.op = "norm_rotary_cache",
            .shape = {8},
            .options = {{"v_scale", "true"}},
            .values = {{"qkv", heads},
                       {"position", all(0)},
                       {"cos", all(0)},
                       {"sin", all(1)},
                       {"slot", by_row(slots)},
                       {"v_scale", all(0.5)}},
            .axes = {{"tokens", 4}, {"heads", 5}, {"positions", 1}, {"entries", 6}}};
  const Numbers numbers{{"q_heads", 1}, {"kv_heads", 2}, {"unrotated", 2}, {"interleaved", 1}};
  const auto row_of = [](const Row& all, std::ptrdiff_t row) {
    return Row(all.begin() + 8 * row, all.begin() + 8 * (row + 1));
  };
  const Outcome outcome = run_unchecked(with_numbers(test, numbers));
  CHECK(row_of(outcome["y"], 0) == Row{0, 1, 0, 0, 0, 0, 2, 3});
  CHECK(row_of(outcome["y"], 3) == Row{4, 0, 0, 0, 0, 0, 8, 12});
  CHECK(row_of(outcome["k_cache"], 3) == Row{0, 3, 0, 0, 0, 0, 6, 9});
  CHECK(row_of(outcome["v_cache"], 2) == Row{8, 0, 0, 0, 0, 0, 16, 24});

  // An entry that nothing wrote holds NaN, so here the padding tokens must not.
  test.values["qkv"] = all(1);
  const Outcome of_ones = run_unchecked(with_numbers(test, numbers));
  for (const char* cache : {"k_cache", "v_cache"})
    CHECK(std::ranges::count_if(of_ones[cache], [](double x) { return !std::isnan(x); }) == 2 * 8);
}

TEST_CASE("merging attention passes over an empty side", "[serving]") {
  const bool is_base2 = GENERATE(false, true);
  const auto log = [&](double x) { return is_base2 ? std::log2(x) : std::log(x); };
  // The logsumexps lie head by head, as FlashAttention writes them.
  const Layout transposed{.strides = {1, 3}};
  const Outcome outcome = run({.op = "merge_attention",
                               .shape = {3, 2, 1},
                               .scalars = {{"base2", is_base2}},
                               .values = {{"a", by_row({4, nan, 4, nan, nan, 4})},
                                          {"a_lse", by_row({log(3), -inf, 2, -inf, inf, 1e4})},
                                          {"b", by_row({8, 8, nan, nan, nan, 8})},
                                          {"b_lse", by_row({0, 3, inf, -inf, -inf, -1e4})}},
                               .layouts = {{"a_lse", transposed}, {"b_lse", transposed}}});
  check_near(outcome["y"], {5, 8, 4, 0, 0, 4});
  CHECK_THAT(outcome["lse"][0], near(log(4), 1e-6));
  CHECK(Row(outcome["lse"].begin() + 1, outcome["lse"].end()) == Row{3, 2, -inf, -inf, 1e4});
}

TEST_CASE("a negative slot adds nothing to a token's experts", "[serving]") {
  const Case test{.op = "combine_experts",
                  .shape = {3, 64},
                  .dtype = DType::bf16,
                  .values = {{"x", by_row({nan, 256, 1, -256})},
                             {"slot", table({{1, 2, 3}, {-1, 2, -5}, {-1, -1, -1}})},
                             {"weight", table({{1, 0.5, 1}, {nan, 3, inf}, {nan, nan, nan}})}},
                  .axes = {{"slots", 4}}};
  const Row y = run(with_numbers(test, {{"k", 3}}))["y"];
  // A sum in bf16 would lose the 0.5 beside 256.
  CHECK(Row{y[0], y[64], y[128]} == Row{0.5, 3, 0});
  CHECK_THROWS_WITH(plan_of({"combine_experts", 64, DType::bf16, {{"k", "33"}}}),
                    "combine_experts: k must be at most 32, not 33");
}

}  // namespace
}  // namespace rowjit::testing
