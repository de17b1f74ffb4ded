// The Hadamard transform as a node of formulas. compute-sanitizer runs over these too.
#include <bit>

#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

TEST_CASE("a transform in every kind of plan", "[hadamard]") {
  const Formula whole("in x[rows, cols]\nout y = hadamard(x)");
  Case test{whole.op(), {}, DType::bf16};
  SECTION("within a vector") { test.shape = {70, 4}; }
  SECTION("several rows to a warp") { test.shape = {21, 128}; }
  SECTION("one long pass") { test.shape = {3, 4096}; }
  SECTION("the longest row, in place") {
    test.shape = {2, 32768};
    test.in_place = {{"y", "x"}};
  }
  SECTION("an element at a time") {
    test.shape = {3, 512};
    test.layouts["x"].offset = 1;
  }
  run(test);
}

TEST_CASE("a cluster shares the transform of a long row", "[hadamard]") {
  const Formula whole("in x[rows, cols]\nout y = hadamard(x)");
  const Formula fused(R"(in x[rows, cols], weight[cols]
                         h = hadamard(x * rsqrt(mean(x * x)) * weight)
                         out y = hadamard(abs(h)) / max(abs(h)))");
  Case test{whole.op(), {2, 32768}, DType::bf16};
  test.plan = {.cluster = 8};
  SECTION("in place") { test.in_place = {{"y", "x"}}; }
  SECTION("with a scale for each group") {
    test.op = "quantized_hadamard";
    test.shape = {1, 16384};
    test.options = {{"group_scale", "true"}};
  }
  SECTION("too long for a block") { test.shape = {1, 65536}; }
  SECTION("twice, between exchanges") {
    test = {fused.op(), {3, 2048}};
    test.plan = {.cluster = 2};
  }
  SECTION("an element at a time") {
    test.shape = {2, 1024};
    test.layouts["x"].offset = 1;
    test.plan = {.cluster = 16};
  }
  CHECK(run(test).plan.cluster > 1);
}

TEST_CASE("a block keeps a transform whose columns change places", "[hadamard]") {
  const Formula swapped("in x[rows, cols]\nh = hadamard(x)\nout y = concat(h[64:], h[:64])");
  CHECK_THROWS_WITH(run({.op = swapped.op(), .shape = {1, 16384}, .plan = {.cluster = 4}}),
                    containing("stays in one block"));
}

TEST_CASE("a column of the identity becomes one of Sylvester's matrix", "[hadamard]") {
  const Formula whole("in x[rows, cols]\nout y = hadamard(x)");
  const Outcome outcome =
      run({.op = whole.op(), .shape = {1, 1024}, .values = {{"x", one_among(0, 0x2b5, 32)}}});
  for (unsigned i = 0; i < 1024; ++i)
    REQUIRE(outcome["y"][i] == (std::popcount(i & 0x2b5) % 2 == 0 ? 1 : -1));
}

TEST_CASE("a transform of groups fuses with a norm and with quantization", "[hadamard]") {
  const Formula fused(R"(in x[rows, cols], weight[cols]
                         h = hadamard(x * rsqrt(mean(x * x)) * weight, by=256)
                         out scale: f32 = max(abs(h), by=128) / 448
                         out y: e4m3 = h / scale
                         out swapped = concat(h[64:], h[:64]))");
  run({.op = GENERATE_REF(fused.op(), fused.backward_op()),
       .shape = {5, 768},
       .allows_ties = true});
}

}  // namespace
}  // namespace rowjit::testing
