// Every operation, dtype and option against the interpreter.
#include <cmath>

#include "common/random_requests.hpp"
#include "kernels/device.hpp"
#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

// The emulator takes far longer to build a kernel, so there the dtypes take turns.
TEST_CASE("every operation, in every dtype on a GPU", "[operations]") {
  constexpr std::array dtypes{DType::f32, DType::f16, DType::bf16};
  std::size_t turn = 0;
  for (const OperationInfo& info : swept_operations()) {
    for (int i = 0; i < (device::is_emulated() ? 1 : 3); ++i)
      run(case_of(made_valid({info.name, 1531, dtypes.at(turn++ % 3)}), 3));
  }
}

TEST_CASE("softmax takes any scale", "[operations]") {
  const std::string op = GENERATE("softmax", "log_softmax");
  for (const double scale : {0.125, -3.0, 0.0, 20.0}) {
    run({.op = op, .shape = {3, 1531}, .scalars = {{"scale", scale}}});
  }
}

TEST_CASE("norms with their options", "[operations]") {
  const std::string op = GENERATE("rms_norm", "layer_norm");
  Case test{op, {5, 1024}, DType::bf16};
  SECTION("none") { test.options = {{"weight", "false"}}; }
  SECTION("a bias alone") { test.options = {{"weight", "false"}, {"bias", "true"}}; }
  SECTION("a residual that is not kept") {
    test.options = {{"residual", "true"}, {"residual_out", "false"}};
  }
  SECTION("all") {
    test.options = {{"bias", "true"}, {"residual", "true"}, {"rstd", "true"}};
    if (op == "layer_norm") test.options["mean"] = "true";
    test.scalars = {{"eps", 0.5}, {"weight_offset", 1}};
  }
  run(test);
}

TEST_CASE("dtypes mix freely, in one kernel", "[operations]") {
  const std::int64_t cols = GENERATE(512, 515);
  run({"rms_norm", {3, cols}, DType::bf16, {{"weight", "f32"}}});
  run({"layer_norm",
       {3, cols},
       DType::f16,
       {{"residual", "f32"}, {"weight", "bf16"}, {"bias", "f32"}, {"y", "bf16"}, {"mean", "f16"}}});
  run({"softmax", {3, cols}, DType::f32, {{"y", "bf16"}}});
  run({"sum", {3, cols}, DType::f16, {{"y", "f32"}}});
  run({"cross_entropy", {3, cols}, DType::bf16, {{"target", "i32"}, {"loss", "bf16"}}});
}

TEST_CASE("random requests", "[operations]") {
  RandomRequests requests(1);
  for (int i = 0; i < 45; ++i) {
    const Request request = requests.next(16);
    run(case_of(request, 1 + requests.below(5)));
  }
}

TEST_CASE("a kernel that drops one element fails its check", "[operations]") {
  const std::string op = GENERATE("softmax", "rms_norm", "layer_norm", "sum", "cross_entropy");
  const DType dtype = GENERATE(DType::f32, DType::bf16);
  Case test{.op = op, .shape = {4097}, .dtype = dtype, .drops_last_column = true};
  test.values["x"] = [](std::int64_t, std::int64_t column) { return 2 * std::cos(4096 - column); };
  if (op == "sum") test.options["y"] = "f32";
  const OutputCheck check = run_unchecked(test).checks.front();
  CAPTURE(op, check.name);
  // The element that was never written must not be the only one to give the fault away.
  CHECK(check.mismatches > (check.elements > 1 ? 1 : 0));
}

}  // namespace
}  // namespace rowjit::testing
