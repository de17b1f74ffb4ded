// Very short rows, and rows along another axis than the one with stride 1.
#include <random>

#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

using enum DType;

// Of (samples, pixels, channels), stored with the channels before the pixels.
Layout channels_first(const Shape& shape, std::int64_t offset = 0, std::int64_t padding = 0) {
  const std::int64_t plane = shape[1] + padding;
  return {.offset = offset, .strides = {shape[2] * plane + padding, 1, plane}};
}

Case of_images(Case test, std::initializer_list<const char*> strided) {
  for (const char* name : strided) test.layouts[name] = channels_first(test.shape);
  return test;
}

Outcome run_in_slabs(const Case& test) {
  Outcome outcome = run(test);
  CHECK(outcome.plan.in_slabs());
  return outcome;
}

TEST_CASE("very short rows go through shared memory", "[slabs]") {
  const std::int64_t cols = GENERATE(1, 2, 7, 16, 49, 101);
  run_in_slabs({"softmax", {301, cols}, bf16});
  run_in_slabs({.op = "softmax",
                .shape = {301, cols},
                .dtype = bf16,
                .layouts = {{"x", {.offset = 8}}, {"y", {.offset = 24}}}});
}

TEST_CASE("a block takes several rounds of a long batch", "[slabs]") {
  const Outcome outcome = run_in_slabs({"sum", {270'001, 2}, f32});
  CHECK(outcome.plan.slabs.rounds > 1);
}

TEST_CASE("short rows have per-row and per-column operands, picks and sums", "[slabs]") {
  run_in_slabs(
      {"layer_norm", {300, 3}, bf16, {{"weight", "f32"}, {"bias", "true"}, {"rstd", "true"}}});
  run_in_slabs({"layer_norm_backward",
                {1100, 23},
                bf16,
                {{"weight", "true"}, {"dweight", "f32"}, {"dbias", "f32"}}});
  run_in_slabs({"rms_norm_backward", {300, 63}, bf16, {{"weight", "true"}, {"dweight", "f32"}}});
  run_in_slabs({.op = "cross_entropy",
                .shape = {300, 10},
                .dtype = f32,
                .options = {{"dx", "true"}, {"total", "true"}},
                .scalars = {{"average", 1}, {"ignore_index", 3}},
                .in_place = {{"dx", "x"}}});
}

TEST_CASE("sums of short rows keep their heads apart", "[slabs]") {
  run_in_slabs(
      {.op = "rms_norm_backward",
       .shape = {300, 3, 10},
       .dtype = f32,
       .options = {{"weight", "true"}, {"dweight", "true"}},
       .layouts = {{"weight", {.is_per_head = true}}, {"dweight", {.is_per_head = true}}}});
}

TEST_CASE("one kernel takes short rows with any strides", "[slabs]") {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<std::int64_t>(random() % limit); };
  for (int trial = 0; trial < 24; ++trial) {
    const Shape shape{1 + below(40), 1 + below(trial % 2 == 0 ? 4 : 40), 11};
    const auto layout = [&] {
      const std::int64_t row = 11 + below(2) * below(30);
      const std::int64_t sign = below(4) == 0 ? -1 : 1;
      return Layout{below(8), {sign * (row * shape[1] + below(2) * below(9)), row, 1}};
    };
    run_in_slabs({.op = "softmax",
                  .shape = shape,
                  .dtype = bf16,
                  .layouts = {{"x", layout()}, {"y", layout()}}});
  }
}

TEST_CASE("one kernel takes the channels of images of any size", "[slabs]") {
  std::mt19937 random(1);
  const auto below = [&](int limit) { return static_cast<std::int64_t>(random() % limit); };
  for (const std::int64_t pixels : {2, 3, 16, 49, 64, 255, 257, 729}) {
    const Shape shape{1 + 300 / pixels, pixels, 21};
    run_in_slabs(of_images({"softmax", shape, bf16}, {"x", "y"}));
    run_in_slabs({.op = "softmax",
                  .shape = shape,
                  .dtype = bf16,
                  .layouts = {{"x", channels_first(shape, below(8), below(9))},
                              {"y", channels_first(shape, below(8), below(9))}}});
  }
}

TEST_CASE("a permuted input is transposed on its way", "[slabs]") {
  const std::int64_t pixels = GENERATE(49, 128);
  run_in_slabs(of_images(
      {"layer_norm", {3, pixels, 96}, bf16, {{"weight", "true"}, {"bias", "true"}}}, {"x"}));
  run_in_slabs(of_images(
      {"layer_norm_backward", {3, pixels, 96}, bf16, {{"weight", "true"}, {"dweight", "f32"}}},
      {"x", "dx"}));
  run_in_slabs(of_images({"softmax", {2, pixels, 70}, f32, {{"mask", "bool"}, {"length", "i32"}}},
                         {"y", "mask"}));
}

TEST_CASE("a cluster shares a long axis, or it streams past", "[slabs]") {
  const Shape shape{1, 70, 1003};
  CHECK(run_in_slabs(of_images({"softmax", shape, bf16}, {"x", "y"})).plan.cluster > 1);
  CHECK(run_in_slabs(
            of_images(
                {"rms_norm_backward", {2, 99, 300}, f32, {{"weight", "true"}, {"dweight", "true"}}},
                {"x", "dy", "dx"}))
            .plan.cluster > 1);
  CHECK(run_in_slabs(of_images({"argmax", shape, f32}, {"x"})).plan.tiles > 1);
  Case streamed = of_images({"cross_entropy", shape, bf16, {{"dx", "true"}}, {{"ignore_index", 3}}},
                            {"x", "dx"});
  streamed.plan = {.storage = Storage::streamed, .vectors_per_thread = 2, .cluster = 2};
  streamed.in_place = {{"dx", "x"}};
  streamed.values["target"] = [](std::int64_t row, std::int64_t) { return row % 2 == 0 ? 3 : row; };
  CHECK(run_in_slabs(streamed).plan.tiles > 1);
}

TEST_CASE("slabs serve a range of widths", "[slabs]") {
  const std::int64_t cols = GENERATE(81, 88, 96);
  Case test = of_images(
      {"rms_norm_backward", {2, 33, cols}, bf16, {{"weight", "true"}, {"dweight", "f32"}}}, {"x"});
  test.range = {81, 96};
  run_in_slabs(test);
}

TEST_CASE("strided rows that suit no slab move an element at a time", "[slabs]") {
  const Layout every_third{.strides = {1000, 3}};
  const Layout reversed{.strides = {300, -1}};
  const Layout transposed{.strides = {1, 20}};
  for (const Case& test : std::vector<Case>{
           {.op = "softmax",
    .shape = {3, 300},
    .dtype = bf16,
    .layouts = {{"x", every_third}, {"y", reversed}}},
           {.op = "cross_entropy",
           .shape = {3, 300},
           .dtype = f32,
           .layouts = {{"x", {.strides = {1, 0}}}}},
           {.op = "rms_norm_backward",
           .shape = {3, 300},
           .dtype = f32,
           .options = {{"weight", "true"}, {"dweight", "true"}},
           .layouts = {{"dy", every_third}},
           .regime = detail::Regime::few_rows},
           {.op = "softmax",
           .shape = {20, 300},
           .dtype = bf16,
           .layouts = {{"x", transposed}, {"y", transposed}},
           .batch_invariant = true},
           {.op = "topk",
           .shape = {20, 300},
           .dtype = f32,
           .options = {{"k", "40"}},
           .scalars = {{"k", 40}},
           .layouts = {{"x", transposed}, {"values", transposed}, {"indices", transposed}}},
           {.op = "topk_backward",
           .shape = {20, 300},
           .dtype = f32,
           .options = {{"k", "4"}},
           .scalars = {{"k", 4}},
           .layouts = {{"dx", transposed}, {"indices", transposed}}},
           {.op = example("swiglu_fp8").op(),
           .shape = {20, 256},
           .dtype = bf16,
           .layouts = {{"x", transposed}}}}) {
    CHECK_FALSE(run(test).plan.in_slabs());
  }
}

TEST_CASE("an invariant row has the same bits along any axis", "[slabs]") {
  Case test{.op = "softmax", .shape = {20, 300}, .dtype = bf16, .batch_invariant = true};
  const Outcome dense = run(test);
  test.layouts = {{"x", {.strides = {1, 20}}}, {"y", {.strides = {1, 20}}}};
  CHECK(run(test)["y"] == dense["y"]);
}

}  // namespace
}  // namespace rowjit::testing
