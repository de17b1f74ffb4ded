// Row lengths, row counts, alignments, strides and work in place.
#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

TEST_CASE("row lengths around vectors, warps and blocks", "[layouts]") {
  const std::int64_t cols = GENERATE(1, 2, 7, 8, 9, 15, 17, 255, 257, 1023, 8193);
  run({"softmax", {9, cols}, DType::bf16});
  run({"layer_norm", {9, cols}, DType::f32});
}

TEST_CASE("an odd row length keeps 16-byte accesses", "[layouts]") {
  const Plan plan = run({"softmax", {8, 50257}, DType::bf16}).plan;
  CHECK(plan.vector_width == 8);
  CHECK(plan.alignment == Alignment::shifted);
}

TEST_CASE("every row of a batch taller than a grid's second dimension is computed", "[layouts]") {
  CHECK(run({"layer_norm", {70000, 8}}).checks.front().elements == 560000);
}

TEST_CASE("an empty batch is no error", "[layouts]") {
  CHECK(run({"rms_norm", {3, 0, 2520}, DType::bf16}).checks.front().elements == 0);
}

TEST_CASE("tensors may start at any element", "[layouts]") {
  Case test{"rms_norm", {2, 128}, DType::bf16};
  const Outcome aligned = run(test);
  Alignment expected = Alignment::shifted;
  SECTION("all off by one") { test.layouts = {{"x", {1}}, {"y", {1}}, {"weight", {1}}}; }
  SECTION("the weight alone") { test.layouts = {{"weight", {3}}}; }
  SECTION("x and the weight, but not y") {
    test.layouts = {{"x", {1}}, {"weight", {1}}};
    expected = Alignment::unaligned;
  }
  const Outcome moved = run(test);
  CHECK(moved.plan.alignment == expected);
  CHECK(moved["y"] == aligned["y"]);
}

TEST_CASE("rows that are aligned differently keep their vectors", "[layouts]") {
  Case test{"softmax", {9, 1001}, DType::bf16, {}, {}, {}, {{"x", {1, {1002, 1}}}}};
  SECTION("several rows to a warp") {
    test.plan = {.vector_width = 8, .threads_per_row = 4, .rows_per_block = 8};
  }
  SECTION("from 16 bits to 32") { test.options["y"] = "f32"; }
  SECTION("with a weight, streamed") {
    test.op = "rms_norm";
    test.plan = {.storage = Storage::streamed,
                 .vector_width = 8,
                 .vectors_per_thread = 1,
                 .threads_per_row = 32,
                 .cluster = 2};
  }
  SECTION("to 8 bits") { test.op = "quantized_rms_norm"; }
  CHECK(run(test).plan.is_realigned);
}

TEST_CASE("an ignored row realigns with the others of its warp", "[layouts]") {
  Case test{"cross_entropy", {4, 2048}, DType::bf16, {}, {}, {}, {{"x", {1, {2049, 1}}}}};
  test.batch_invariant = true;
  test.plan = {.vector_width = 8, .threads_per_row = 16};
  test.values["target"] = by_row({5, -100, -100, 2047});
  CHECK(run(test).plan.is_realigned);
}

TEST_CASE("a softmax reads no vector past its length", "[layouts]") {
  Case test{"softmax", {3, 4096}, DType::f32, {{"length", "true"}}};
  test.plan.storage = GENERATE(Storage::registers, Storage::streamed);
  test.values["length"] = by_row({0, 1001, 1004});
  test.layouts["x"].readable_columns = 1004;
  run(test);
}

TEST_CASE("strided rows give what their contiguous copy does", "[layouts]") {
  Case test{"rms_norm", {}, DType::f32, {{"rstd", "true"}}};
  std::map<std::string, Layout> layouts;
  SECTION("padded") {
    test.shape = {5, 8};
    layouts = {{"x", {0, {12, 1}}}, {"y", {0, {16, 1}}}, {"rstd", {0, {3}}}};
  }
  SECTION("leading axes transposed") {
    test.shape = {2, 4, 8};
    layouts = {{"x", {0, {8, 16, 1}}}};
  }
  SECTION("heads of a packed QKV tensor") {
    test.shape = {7, 3, 8};
    layouts = {{"x", {24, {72, 8, 1}}}};
  }
  SECTION("four leading axes, of which none merge") {
    test.shape = {3, 2, 5, 4, 8};
    layouts = {{"x", {0, {8, 24, 48, 240, 1}}}, {"rstd", {0, {1, 3, 6, 30}}}};
  }
  SECTION("backwards") {
    test.shape = {5, 8};
    layouts = {{"x", {0, {-8, 1}}}};
  }
  const Outcome contiguous = run(test);
  test.layouts = layouts;
  CHECK(run(test).outputs == contiguous.outputs);
}

TEST_CASE("an input may repeat one row", "[layouts]") {
  run({.op = "rms_norm",
       .shape = {5, 64},
       .options = {{"residual", "true"}},
       .layouts = {{"residual", {0, {0, 1}}}}});
}

TEST_CASE("a padded vocabulary is not read past its end", "[layouts]") {
  Case test{.shape = {3, 1001}, .dtype = DType::bf16, .layouts = {{"x", {0, {1024, 1}}}}};
  test.op = GENERATE("softmax", "cross_entropy");
  run(test);
}

TEST_CASE("outputs may take the place of inputs", "[layouts]") {
  Case test{.shape = {5, 3001}, .dtype = DType::bf16};
  SECTION("held") { test.plan = {.threads_per_row = 32}; }
  SECTION("in a cluster") { test.plan = {.cluster = 4}; }
  SECTION("streamed") {
    test.plan = {.storage = Storage::streamed, .vectors_per_thread = 1, .cluster = 2};
  }

  test.op = "softmax";
  test.in_place = {{"y", "x"}};
  run(test);

  test.op = "rms_norm";
  test.options = {{"residual", "true"}};
  test.in_place = {{"y", "x"}, {"residual_out", "residual"}};
  run(test);
  test.in_place = {{"y", "residual"}, {"residual_out", "x"}};
  run(test);
}

}  // namespace
}  // namespace rowjit::testing
