// Draws, their filters, and random numbers. compute-sanitizer runs over these too.
#include <cmath>
#include <limits>

#include "ir/random.hpp"
#include "kernels/device.hpp"
#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();
const double not_a_number = std::nan("");

double noise(std::int64_t row, std::int64_t column) {
  const detail::Random random{row, 77};
  return 4 * (random.uniform(column) + random.uniform(column + (1 << 22)) - 1);
}

// A row for each way to upset the search for a cut.
constexpr std::int64_t kinds_of_row = 9;

double awkward(std::int64_t row, std::int64_t column) {
  const auto place = static_cast<double>(column);
  const std::array<double, kinds_of_row> values{noise(row, column),
                                                -1e7,
                                                place / 512,
                                                -std::log(place + 1),
                                                std::round(noise(row, column)),
                                                column % 97 == 5 ? noise(row, column) : -inf,
                                                column % 3 == 0 ? 0 : -3e38,
                                                column == 2 ? 12 : noise(row, column),
                                                column % 2 == 0 ? -0.0 : 0.0};
  return values.at(row % kinds_of_row);
}

struct Setting {
  double temperature = 1;
  double top_k = 0;
  double top_p = 1;
  double min_p = 0;
};

// Each setting gets `rows_each` rows.
Case sampler(std::int64_t cols, const std::vector<Setting>& settings, std::int64_t rows_each = 1) {
  Case test{"sample", {std::ssize(settings) * rows_each, cols}};
  const auto add = [&](const std::string& name, double Setting::*member) {
    test.options["row_" + name] = "true";
    test.values["row_" + name] = [=](std::int64_t row, std::int64_t) {
      return settings.at(row / rows_each).*member;
    };
  };
  add("temperature", &Setting::temperature);
  add("top_k", &Setting::top_k);
  add("top_p", &Setting::top_p);
  add("min_p", &Setting::min_p);
  test.options["row_seed"] = "true";
  test.values["row_seed"] = [](std::int64_t row, std::int64_t) { return 1000.0 + row; };
  test.values["logits"] = noise;
  return test;
}

const std::vector<Setting> settings{{0.8},           {1, 50, 0.87},     {1.3, 0, 0.61},
                                    {1, 1100, 0.97}, {0.7, 0, 1, 0.05}, {2, 333, 0.21, 0.01},
                                    {1, 1024}};

TEST_CASE("every plan draws the token that a sort leads to", "[sampling]") {
  Case test = sampler(2600, settings, kinds_of_row);
  test.values["logits"] = awkward;
  test.options["probabilities"] = "true";
  test.allows_ties = true;
  test.plan = {.threads_per_row = 64};
  const Outcome first = run(test);
  for (const OutputCheck& check : first.checks) CHECK(check.unjudged <= check.elements / 5);

  test.options.erase("probabilities");
  test.plan = {.threads_per_row = 32, .cluster = 4};
  CHECK(run(test)["token"] == first["token"]);
  test.plan = {.threads_per_row = device::is_emulated() ? 96 : 1024};
  test.layouts["logits"].offset = 1;
  CHECK(run(test)["token"] == first["token"]);
}

TEST_CASE("a vocabulary, in the plans for few rows and for many", "[sampling]") {
  Case test = device::is_emulated() ? sampler(20'000, {settings[1], settings[2]})
                                    : sampler(128'256, settings);
  test.dtype = DType::bf16;
  test.values["logits"] = awkward;
  test.scalars["joint"] = 1;
  test.allows_ties = true;
  const Outcome many = run(test);
  test.regime = detail::Regime::few_rows;
  test.options["probabilities"] = "true";
  const Outcome few = run(test);
  CHECK(few.plan.cluster > 1);
  CHECK(few["token"] == many["token"]);
}

TEST_CASE("rows and parameters that make no sense have a result", "[sampling]") {
  const std::vector<Setting> greedy{{0},    {-1},      {not_a_number}, {1e-30},
                                    {1, 1}, {1, 0, 0}, {1, 0, -1},     {1, 0, 1, 7}};
  Case test = sampler(2600, greedy);
  test.plan = {.threads_per_row = 32, .cluster = 4};
  test.values["logits"] = [](std::int64_t row, std::int64_t column) {
    const bool may_tie = row != 3 && row != 7;
    return column == 300 || (may_tie && (column == 301 || column == 2000)) ? 2.0 : 0.0;
  };
  test.allows_ties = true;
  CHECK(run(test)["token"] == std::vector<double>(greedy.size(), 300));

  const std::vector<Setting> off{{1, -5, 1.5, -1}, {1, 2600, not_a_number, not_a_number}, {}};
  Case unfiltered = sampler(2600, off);
  unfiltered.plan = test.plan;
  unfiltered.values["logits"] = [](std::int64_t, std::int64_t column) { return noise(0, column); };
  unfiltered.values["row_seed"] = all(5);
  const std::vector<double> tokens = run(unfiltered)["token"];
  CHECK(tokens == std::vector<double>(3, tokens[2]));

  Case broken = sampler(2600, {{inf, 9, 0.5}, {0}}, 4);
  broken.plan = test.plan;
  broken.values["logits"] = [](std::int64_t row, std::int64_t column) {
    const std::array<double, 4> values{-inf, column == 2599 ? not_a_number : 1,
                                       column > 700 ? inf : 0, column == 9 ? -3e38 : -inf};
    return values.at(row % 4);
  };
  CHECK(run(broken)["token"] == std::vector<double>{-1, -1, 701, 9, -1, -1, 701, 9});
}

TEST_CASE("penalties and a mask go in, and log-probabilities come out", "[sampling]") {
  Case test{"sample", {3, 2056}};
  for (const char* name : {"bias", "mask", "request", "counts", "prompt_mask", "logprob", "rank"})
    test.options[name] = "true";
  test.options["top_n"] = "5";
  test.scalars = {{"top_n", 5},           {"top_k", 20},
                  {"seed", -3},           {"repetition_penalty", 1.5},
                  {"offset", 0x1p40 + 1}, {"frequency_penalty", 0.25},
                  {"top_p", 0.9},         {"presence_penalty", 0.5}};
  test.axes = {{"requests", 2}};
  test.values = {{"request", by_row({1, -1, 0})},
                 {"counts", [](std::int64_t row, std::int64_t i) { return (row + i) % 3; }}};
  test.plan = {.threads_per_row = 64, .cluster = 2};
  run(test);
}

TEST_CASE("a draft is verified", "[sampling]") {
  Case test{"verify_draft", {24, 300}, DType::f32, {{"steps", "3"}, {"row_offset", "true"}}};
  test.options["draft"] = GENERATE("true", "false");
  test.scalars["steps"] = 3;
  test.allows_ties = true;
  test.axes = {{"positions", 4}, {"drafted", 3}};
  const auto probability = [](std::int64_t row, std::int64_t column) {
    return column == 7 ? 0.7 : 0.002 * detail::Random{row, 0}.uniform(column);
  };
  test.values = {
      {"target", probability},
      {"draft", [=](std::int64_t row, std::int64_t i) { return 1.3 * probability(-row, i); }},
      {"draft_tokens", [](std::int64_t row, std::int64_t i) { return row % 6 == i ? -1 : 7; }}};
  const std::vector<double> accepted = run(test)["accepted"];
  for (const double count : {0, 1, 2, 3}) CHECK(std::ranges::count(accepted, count) > 0);
}

TEST_CASE("a formula draws among the winners of a selection", "[sampling]") {
  const Formula formula(R"(in x[rows, cols], t[rows]: f32, seed: i64 = 1
                           best = top(x, 40)
                           out token = pick(best, sample(pick(x, best) / t, seed, row, top_p=0.8)))");
  run({.op = formula.op(), .shape = {5, 1500}, .values = {{"t", by_row({1, 0, 2, -1, 0.5})}}});
}

TEST_CASE("the gradient passes through a filter", "[sampling]") {
  const Formula formula(R"(in x[rows, cols], bias[cols], t[rows]: f32
                           out y = softmax(filter(x + bias, temperature=t, top_k=30, top_p=0.9)))");
  run({.op = formula.backward_op(),
       .shape = {5, 300},
       .values = {{"t", all(0.75)}},
       .allows_ties = true});
}

TEST_CASE("uniform gives a column the same number however it is reached", "[sampling]") {
  const Formula dropout(R"(in x[rows, cols], seed[rows]: i64
                           out y = where(uniform(seed, 3) < 0.25, 0, x)
                           out u: f32 = uniform(seed, 3))");
  const Outcome odd = run(
      {.op = dropout.op(), .shape = {4, 1001}, .dtype = DType::bf16, .values = {{"seed", all(9)}}});
  CHECK(odd.plan.alignment == Alignment::shifted);
  CHECK(odd["u"][3 * 1001 + 500] == detail::Random{9, 3}.uniform(500));

  const Formula parts(
      "in x[rows, cols]\n"
      "n = x + uniform(1, row)\n"
      "out y = concat(n[1::2], n[8:])");
  run({.op = parts.op(),
       .shape = {2, 3, 2, 64},
       .layouts = {{"x", {.strides = {1024, 256, 64, 1}}}}});
}

TEST_CASE("the generator gives Philox4x32-10's published values", "[sampling]") {
  using Words = std::array<std::uint32_t, 4>;
  CHECK(detail::Random{0, 0}.words(0, 0) == Words{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(detail::Random{-1, -1}.words(~0U, ~0U) ==
        Words{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd});
}

}  // namespace
}  // namespace rowjit::testing
