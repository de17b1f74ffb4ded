// The kernels of GPUs with no clusters. A newer GPU runs their PTX.
#include <cmath>

#include "common/random_requests.hpp"
#include "kernels/device.hpp"
#include "kernels/harness.hpp"
#include "support/elements.hpp"

namespace rowjit::testing {
namespace {

void run_for(const char* arch, Case test) {
  test.arch = arch;
  CAPTURE(arch);
  CHECK(run(test).plan.cluster == 1);
}

TEST_CASE("long rows need no cluster", "[targets]") {
  const std::string op = GENERATE("softmax", "layer_norm_backward", "cross_entropy", "topk");
  run_for("sm_80", {op, {3, 131072}, DType::bf16});
  run_for("sm_86", {.op = op, .shape = {2, 50257}, .regime = detail::Regime::few_rows});
}

TEST_CASE("random requests for older GPUs", "[targets]") {
  RandomRequests requests(7);
  for (int i = 0; i < (device::is_emulated() ? 2 : 40); ++i) {
    for (const char* arch : {"sm_80", "sm_86", "sm_89"}) {
      run_for(arch, case_of(requests.next(device::is_emulated() ? 14 : 19), 1 + requests.below(5)));
    }
  }
}

// The value of a tensor's element with these bits.
double decoded(DType dtype, std::uint16_t bits) {
  return detail::load_element(dtype, reinterpret_cast<const std::byte*>(&bits), 0);
}

bool is_identical(double a, double b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

TEST_CASE("8-bit floats convert exactly, with instructions for them or without", "[targets]") {
  const char* arch = GENERATE("sm_80", "sm_89");
  const Formula formula(
      "in x[rows, cols]\nout a = e4m3(x)\nout b = e5m2(x)\n"
      "out back: f32 = e4m3(x)");
  // Every bf16, which has all ties, and the floats on either side of each.
  const Values values = [](std::int64_t row, std::int64_t column) -> double {
    const auto value = static_cast<float>(decoded(DType::bf16, column));
    return row == 0 ? value : std::nextafter(value, row == 1 ? -HUGE_VALF : HUGE_VALF);
  };
  constexpr std::int64_t cols = 1 << 16;
  const Outcome outcome = run_unchecked(
      {.op = formula.op(), .shape = {3, cols}, .values = {{"x", values}}, .arch = arch});
  for (const auto& [name, dtype] :
       {std::pair{"a", DType::e4m3}, {"b", DType::e5m2}, {"back", DType::e4m3}}) {
    int wrong = 0;
    for (std::int64_t i = 0; i < 3 * cols; ++i) {
      std::byte expected{};
      detail::store_element(dtype, &expected, 0, values(i / cols, i % cols));
      wrong += is_identical(outcome[name][i], detail::load_element(dtype, &expected, 0)) ? 0 : 1;
    }
    CAPTURE(arch, name);
    CHECK(wrong == 0);
  }
}

}  // namespace
}  // namespace rowjit::testing
