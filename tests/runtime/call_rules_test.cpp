// What particular typed calls accept and refuse, and how many launches they take.
#include <functional>

#include "common/catch.hpp"
#include "rowjit/calls.hpp"
#include "rowjit/serving.hpp"
#include "runtime/mock_driver.hpp"

namespace rowjit::testing {
namespace {

TEST_CASE("each typed call spreads a huge row over the scratch that it is given", "[samples]") {
  std::vector<std::byte> memory(huge_row_scratch_bytes());
  const Scratch scratch{memory.data(), memory.size()};
  const auto at = [](std::uintptr_t number, const Dims& shape, DType dtype = DType::f32) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return View{reinterpret_cast<void*>(number << 40), dtype, shape};
  };
  const View x = at(1, {1, 1 << 22});
  const View y = at(2, x.shape);
  const View of_row = at(3, {1});
  const View index = at(4, {1}, DType::i64);
  const std::vector<std::function<void(Scratch)>> calls{
      [&](Scratch given) { softmax(x, y, {.scratch = given}); },
      [&](Scratch given) { sum(x, of_row, {.scratch = given}); },
      [&](Scratch given) { rms_norm(x, y, {.scratch = given}); },
      [&](Scratch given) { layer_norm(x, y, {.scratch = given}); },
      [&](Scratch given) { normalize(x, y, {.scratch = given}); },
      [&](Scratch given) { token_logprob(x, index, of_row, {}, {.scratch = given}); },
      [&](Scratch given) { kl_divergence(x, y, of_row, {.scratch = given}); },
      [&](Scratch given) {
        topk(x, at(3, {1, 8}), at(4, {1, 8}, DType::i64), {.scratch = given});
      }};
  MockDriver& driver = mock_driver();
  driver.compute_capability = 90;
  driver.parameter_count = 0;
  for (const auto& call : calls) {
    const int before = driver.launches;
    call({});
    CHECK(driver.launches == before + 1);
    call(scratch);
    CHECK(driver.launches > before + 2);
  }
}

TEST_CASE("top-k takes k from its indices, and a kernel serves one k") {
  alignas(16) float memory[3][24]{};
  const View x{memory[0], DType::f32, {3, 8}};
  const View values{memory[1], DType::f32, {3, 2}};
  const View indices{memory[2], DType::i64, {3, 2}};
  CHECK_THROWS_WITH(topk(x, {memory[1], DType::f32, {3, 4}}, indices),
                    containing("it must have (3, 2)"));
  const Kernel kernel = default_runtime().kernel({"topk", 8, DType::f32, {{"k", "4"}}});
  CHECK_THROWS_WITH(kernel.launch({{"x", x}, {"k", 2}, {"values", values}, {"indices", indices}}),
                    "topk: k is 2 in this call, but 4 in this kernel");
}

TEST_CASE("rotary is one launch for batch, tokens and heads, and needs whole pairs") {
  alignas(16) float memory[2][240]{};
  const View x{memory[0], DType::f32, {2, 5, 3, 8}};
  const View angles{memory[1], DType::f32, {5, 1, 3}};
  MockDriver& driver = mock_driver();
  driver.compute_capability = 90;
  driver.parameter_count = 0;
  const int before = driver.launches;
  rotary(x, angles, angles, x);
  CHECK(driver.launches == before + 1);

  CHECK_THROWS_WITH(rotary(x, x, x, x),
                    "rotary: cos has 8 columns, x has 8; it must have one for each rotated pair");
  const auto no_whole_pairs = containing("the rest must be an even number, at least 2");
  CHECK_THROWS_WITH(plan_of({"rotary", 7}), no_whole_pairs);
  CHECK_THROWS_WITH(
      request_for("rotary",
                  {{"x", x}, {"unrotated", 8}, {"cos", angles}, {"sin", angles}, {"y", x}}),
      no_whole_pairs);
}

TEST_CASE("norm_rotary_cache is one launch, and takes caches whose heads are evenly spaced") {
  alignas(16) float memory[3][768]{};
  const std::int64_t indices[2]{};
  const View qkv{memory[0], DType::f32, {2, 7, 8}};
  const ConstView angles{memory[1], DType::f32, {5, 4}};
  const ConstView per_token{indices, DType::i64, {2}};
  const auto call = [&](const Dims& shape, const Dims& strides, PackedHeads heads = {3, 2}) {
    norm_rotary_cache(qkv, per_token, angles, angles, qkv, heads,
                      {.slot = per_token, .k_cache = {memory[2], DType::f32, shape, strides}});
  };
  MockDriver& driver = mock_driver();
  driver.compute_capability = 90;
  driver.parameter_count = 0;
  const int before = driver.launches;
  call({3, 4, 2, 8}, {128, 32, 16, 1});
  CHECK(driver.launches == before + 1);

  CHECK_THROWS_WITH(call({3, 4, 2, 8}, {64, 8, 32, 1}), containing("must be evenly spaced"));
  CHECK_THROWS_WITH(call({3, 2, 4, 8}, {}), containing("it must have (..., slots, 2, cols)"));
  CHECK_THROWS_WITH(call({12, 2, 8}, {}, {4, 2}),
                    "norm_rotary_cache: qkv has 7 heads, but q_heads + 2 * kv_heads is 8");
  CHECK_THROWS_WITH(
      norm_rotary_cache(qkv, per_token, angles, angles, qkv, {3, 2}, {.slot = per_token}),
      "norm_rotary_cache: slot needs k_cache or v_cache");
}

TEST_CASE("a quantized Hadamard transform refuses the factor that it has no operand for") {
  CHECK_THROWS_WITH(quantized_hadamard({}, {}, {}, {.scale = 2}),
                    "quantized_hadamard: the option scale is for hadamard");
}

TEST_CASE("swiglu's backward may write over the halves of a packed projection") {
  alignas(16) float packed[3][16]{};
  alignas(16) float upstream[3][8]{};
  const View gate{&packed[0][0], DType::f32, {3, 8}, {16, 1}};
  const View up{&packed[0][8], DType::f32, {3, 8}, {16, 1}};
  MockDriver& driver = mock_driver();
  driver.compute_capability = 90;
  driver.parameter_count = 0;
  const int before = driver.launches;
  swiglu_backward(gate, up, {upstream, DType::f32, {3, 8}}, gate, up);
  CHECK(driver.launches == before + 1);
}

TEST_CASE("an option that is not for this direction is refused") {
  float memory[8]{};
  const View x{memory, DType::f32, {8}};
  CHECK_THROWS_WITH(softmax(x, x, {.dmask = x}), "softmax: the option dmask is for the backward");
  CHECK_THROWS_WITH(gated_rms_norm(x, x, x, {.dweight = x}),
                    "gated_rms_norm: the option dweight is for the backward");
  const auto for_the_forward = containing("are for cross_entropy");
  CHECK_THROWS_WITH(cross_entropy_backward(x, x, x, {.total = x}), for_the_forward);
  CHECK_THROWS_WITH(cross_entropy_backward(x, x, x, {.dx = x}), for_the_forward);
}

}  // namespace
}  // namespace rowjit::testing
