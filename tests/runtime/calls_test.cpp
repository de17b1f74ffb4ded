// Each typed call hands its tensors to the right operands.
#include "common/catch.hpp"
#include "rowjit/rowjit.hpp"
#include "runtime/mock_driver.hpp"

namespace rowjit::testing {
namespace {

// The mock never reads a tensor, so its address can be its number.
View numbered(std::uintptr_t number, const Dims& shape = {3, 8}, DType dtype = DType::f32) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(number << 40), dtype, shape};
}

View per_row(std::uintptr_t number, DType dtype = DType::f32) {
  return numbered(number, {3}, dtype);
}

// The numbers of the tensors among the kernel's first parameters, in the order of its operands.
template <class Call>
std::string tensors_of(std::size_t operands, Call call) {
  MockDriver& driver = mock_driver();
  driver.compute_capability = 90;
  driver.parameter_count = 1 + operands;
  call();
  driver.parameter_count = 0;
  std::string numbers;
  for (std::size_t i = 1; i <= operands; ++i) {
    const auto word = reinterpret_cast<std::uintptr_t>(driver.parameters.at(i));
    const std::uintptr_t number = word >> 40;
    numbers +=
        number > 0 && number < 10 && word == number << 40 ? static_cast<char>('0' + number) : '-';
  }
  return numbers;
}

TEST_CASE("typed calls of the fused operations") {
  const View x = numbered(1);
  const View other = numbered(2);
  const View target = per_row(2, DType::i64);
  const View y = numbered(3);
  CHECK(tensors_of(6, [&] {
          softmax(x, y,
                  {.temperature = numbered(4, {}),
                   .mask = numbered(5),
                   .length = per_row(6, DType::i32)});
        }) == "1-3456");
  CHECK(tensors_of(5, [&] { log_softmax_backward(x, other, y, {.dmask = numbered(4)}); }) ==
        "12-34");
  CHECK(tensors_of(2, [&] { argmax(x, target); }) == "12");
  CHECK(
      tensors_of(4, [&] {
        quantized_rms_norm(x, numbered(3, {3, 8}, DType::i8), {.group_scale = numbered(4, {3, 1})});
      }) == "1-34");
  CHECK(tensors_of(5, [&] {
          quantized_layer_norm(x, numbered(3, {3, 8}, DType::e5m2),
                               {.static_scale = numbered(5, {})}, {.mean = per_row(4)});
        }) == "1-345");
  CHECK(tensors_of(4, [&] { gated_rms_norm(x, other, y); }) == "12-3");
  CHECK(tensors_of(6, [&] { gated_rms_norm_backward(x, other, y, numbered(4), numbered(5)); }) ==
        "12-345");
  CHECK(tensors_of(5, [&] { token_logprob(x, target, per_row(3), per_row(4)); }) == "12-34");
  CHECK(tensors_of(6, [&] {
          token_logprob_backward(x, target, per_row(3), per_row(4), numbered(5));
        }) == "12-345");
  CHECK(tensors_of(3, [&] { kl_divergence(x, other, per_row(3)); }) == "123");
  CHECK(tensors_of(4, [&] { js_divergence(x, other, per_row(3)); }) == "12-3");
  CHECK(tensors_of(5, [&] {
          kl_divergence_backward(x, other, per_row(3), numbered(4), numbered(5));
        }) == "12345");
  CHECK(tensors_of(5, [&] { js_divergence_backward(x, other, per_row(3), {}, numbered(5)); }) ==
        "12-35");
}

TEST_CASE("top-k takes k from its indices, and a kernel serves one k") {
  const View x = numbered(1);
  const View values = numbered(2, {3, 2});
  const View indices = numbered(3, {3, 2}, DType::i64);
  CHECK(tensors_of(5, [&] { topk(x, values, indices, {.softmax = true}); }) == "1--23");
  CHECK(tensors_of(5, [&] {
          topk_backward(values, indices, numbered(4, {3, 2}), x, {.softmax = true});
        }) == "1-342");
  CHECK_THROWS_WITH(topk(x, numbered(2, {3, 4}), indices), containing("it must have (3, 2)"));
  const Kernel kernel = default_runtime().kernel({"topk", 8, DType::f32, {{"k", "4"}}});
  CHECK_THROWS_WITH(kernel.launch({{"x", x}, {"k", 2}, {"values", values}, {"indices", indices}}),
                    "topk: k is 2 in this call, but 4 in this kernel");
}

}  // namespace
}  // namespace rowjit::testing
