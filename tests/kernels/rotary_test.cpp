// The rotary embedding's layouts. Its values are compared with PyTorch's in the Python tests.
#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

TEST_CASE("rotary turns some columns of a packed projection's heads, in place", "[rotary]") {
  const int interleaved = GENERATE(0, 1);
  const auto [cols, unrotated] = GENERATE(std::pair(80, 48), std::pair(8, 2));
  // (batch, heads, tokens, cols) out of (batch, tokens, 3, heads, cols).
  const Layout queries{.strides = {5 * 3 * 3L * cols, cols, 3 * 3L * cols, 1}};
  const Layout by_token{.leading = {5}};
  run({.op = "rotary",
       .shape = {2, 3, 5, cols},
       .dtype = DType::bf16,
       .options = {{"unrotated", std::to_string(unrotated)}, {"cos", "f32"}, {"sin", "f32"}},
       .scalars = {{"unrotated", unrotated}, {"interleaved", interleaved}},
       .layouts = {{"x", queries}, {"y", queries}, {"cos", by_token}, {"sin", by_token}},
       .in_place = {{"y", "x"}}});
}

TEST_CASE("rotary's backward takes angles for each sample and token", "[rotary]") {
  const Layout angles{.leading = {2, 5, 1}};
  const Outcome outcome = run({.op = "rotary_backward",
                               .shape = {2, 5, 3, 128},
                               .dtype = DType::f16,
                               .layouts = {{"cos", angles}, {"sin", angles}}});
  CHECK(outcome.plan.vector_width == 8);
}

}  // namespace
}  // namespace rowjit::testing
