// Sums over rows, in every kind of plan. compute-sanitizer runs over these too.
#include <algorithm>
#include <cmath>

#include "kernels/device.hpp"
#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

// A GPU seats more rows at once than the emulator, so it takes more to give each seat several.
std::int64_t rows_for_turns(std::int64_t emulated, std::int64_t on_gpu) {
  return device::is_emulated() ? emulated : on_gpu;
}

Case norm_backward(const Shape& shape, DType dtype = DType::bf16) {
  return {"layer_norm_backward", shape, dtype, {{"dweight", "f32"}, {"dbias", "true"}}};
}

TEST_CASE("column sums in every kind of plan", "[sums]") {
  Case test = norm_backward({rows_for_turns(11, 1501), 264});
  SECTION("several rows to a warp") { test.shape = {rows_for_turns(101, 25001), 8}; }
  SECTION("several rows to a block") { test.plan = {.threads_per_row = 64, .rows_per_block = 2}; }
  SECTION("warps that meet in the exchange") { test.shape = {rows_for_turns(41, 5003), 1024}; }
  SECTION("warps that meet after a row") { test.shape = {rows_for_turns(41, 5003), 768}; }
  SECTION("a block that prefetches") { test.shape = {rows_for_turns(21, 1501), 2880}; }
  SECTION("a block") { test.plan = {.threads_per_row = 256}; }
  SECTION("a cluster") { test.plan = {.threads_per_row = 128, .cluster = GENERATE(2, 8)}; }
  SECTION("the largest cluster") {
    test.shape.front() = 3;
    test.plan = {.threads_per_row = 128, .cluster = 16};
  }
  SECTION("streamed") {
    test.plan = {.storage = Storage::streamed,
                 .vectors_per_thread = 1,
                 .threads_per_row = 32,
                 .cluster = GENERATE(1, 2)};
  }
  SECTION("an odd width, streamed") {
    test.shape.back() = 261;
    test.plan.storage = Storage::streamed;
  }
  SECTION("more shared memory than a block gets unasked") { test.shape = {3, 16384}; }
  const Outcome first = run(test);
  CHECK((run_unchecked(test).outputs == first.outputs));
}

TEST_CASE("column sums of shifted rows", "[sums]") {
  Case test = norm_backward({rows_for_turns(19, 1501), 1029});
  SECTION("rows shorter than two vectors") {
    test.shape = {rows_for_turns(101, 25001), GENERATE(3, 13)};
  }
  SECTION("an element at a time") { test.shape.back() = 127; }
  SECTION("a warp, with a margin") {
    test.shape.back() = 37;
    test.plan = {.vector_width = 8, .threads_per_row = 32};
  }
  SECTION("several rows to a block") {
    test.plan = {.vector_width = 8, .threads_per_row = 64, .rows_per_block = 2};
  }
  SECTION("a cluster") { test.plan = {.vector_width = 8, .threads_per_row = 32, .cluster = 2}; }
  SECTION("f32, in several launches") {
    test = norm_backward({3, 2, 5, 9}, DType::f32);
    for (const char* name : {"x", "dy", "dx"}) test.layouts[name] = {1, {9, 27, 54, 1}};
  }
  SECTION("heads with sums of their own") {
    test.shape = {rows_for_turns(30, 3000), 3, 21};
    for (const char* name : {"weight", "dweight", "dbias"}) test.layouts[name].is_per_head = true;
  }
  const Outcome first = run(test);
  CHECK((first.plan.is_realigned || test.shape.back() < 512));
  CHECK((run_unchecked(test).outputs == first.outputs));
}

// synccheck itself faults on any kernel that has mbarriers in this many clusters of 16.
TEST_CASE("column sums in a GPU full of the largest clusters", "[sums][not_for_synccheck]") {
  Case test = norm_backward({rows_for_turns(11, 1501), 264});
  test.plan = {.threads_per_row = 128, .cluster = 16};
  run(test);
}

TEST_CASE("sums go on across the launches of one call", "[sums]") {
  const std::map<std::string, Layout> layouts{{"x", {0, {8, 24, 48, 1}}}};
  Case test = norm_backward({3, 2, 5, 8}, DType::f32);
  test.layouts = layouts;
  test.plan.storage = GENERATE(Storage::registers, Storage::streamed);
  run(test);
  run({.op = "cross_entropy",
       .shape = test.shape,
       .options = {{"total", "true"}, {"dx", "true"}},
       .scalars = {{"average", 1}},
       .layouts = layouts});
}

TEST_CASE("heads of a packed tensor share a weight, or have their own", "[sums]") {
  const Layout per_head{.is_per_head = GENERATE(false, true)};
  Case test = norm_backward({2, rows_for_turns(19, 4003), 3, 16});
  const std::int64_t token = 3L * 3 * 16;
  test.layouts = {{"x", {16, {test.shape[1] * token + 16, token, 16, 1}}},
                  {"weight", per_head},
                  {"dweight", per_head},
                  {"dbias", per_head}};
  CHECK(run(test)["dweight"].size() == (per_head.is_per_head ? 48 : 16));
  test.op = "rms_norm";
  test.options = {};
  run(test);
}

TEST_CASE("sums over no rows", "[sums]") {
  CHECK(run({"rms_norm_backward", {3, 0, 2520}, DType::bf16})["dweight"] == std::vector(2520, 0.0));
  Case test{"cross_entropy", {0, 10}, DType::f32, {{"total", "true"}}};
  CHECK(run(test)["total"][0] == 0);
  test.scalars["average"] = 1;
  CHECK(std::isnan(run(test)["total"][0]));
}

TEST_CASE("a mean loss is summed in fp32 and rounded once", "[sums]") {
  const Case test{.op = "cross_entropy",
                  .shape = {20500, 3},
                  .dtype = DType::f16,
                  .options = {{"total", "f16"}},
                  .scalars = {{"average", 1}},
                  .values = {{"x", all(0)}}};
  CHECK_THAT(run(test)["total"][0], near(std::log(3), 1e-3));
}

TEST_CASE("very many rows are summed in parts", "[sums]") {
  run({.op = "cross_entropy",
       .shape = {33001, 2},
       .options = {{"total", "true"}, {"dx", "true"}, {"class_weight", "true"}},
       .scalars = {{"average", 1}}});
  const Formula beside_columns(
      "in x[rows, cols]\nout a = sum_rows(x)\nout b = mean_rows(max(x)) - mean_rows(min(x))");
  run({beside_columns.op(), {33001, 2}});
}

TEST_CASE("the loss and its gradient in place, in every kind of plan", "[sums]") {
  Case test{.op = "cross_entropy",
            .shape = {7, 3001},
            .dtype = DType::bf16,
            .options = {{"total", "true"}, {"dx", "true"}, {"class_weight", "true"}},
            .scalars = {{"average", 1}},
            .in_place = {{"dx", "x"}}};
  test.values["target"] = [](std::int64_t row, std::int64_t) {
    return row % 3 == 1 ? -100 : row * 500;
  };
  SECTION("in a warp") { test.plan = {.threads_per_row = 16}; }
  SECTION("in a block") { test.plan = {.cluster = 1}; }
  SECTION("in a cluster") { test.plan = {.cluster = 4}; }
  SECTION("streamed") {
    test.plan = {.storage = Storage::streamed, .vectors_per_thread = 1, .cluster = 2};
  }
  run(test);
}

}  // namespace
}  // namespace rowjit::testing
