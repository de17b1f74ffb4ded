// With batch_invariant, a row's results have the same bits wherever the row is.
#include <cstring>

#include "common/random_requests.hpp"
#include "kernels/device.hpp"
#include "kernels/harness.hpp"

namespace rowjit::testing {
namespace {

constexpr std::int64_t batch_rows = 9;

// Whether some rows, alone and with tensors moved off their boundaries, give what they do in the
// batch.
bool is_invariant(const Case& batch) {
  const std::vector<Operand> operands = operation(batch.op).operands;
  const Outcome whole = run(batch);
  bool is_same = true;
  for (const int offset : {0, 1, 2}) {
    Case part = batch;
    part.first_row = 3 + offset;
    part.shape[0] = 1 + offset;
    part.regime = detail::Regime::few_rows;
    // First all alike, and then each in its own way.
    for (std::int64_t i = 0; const Operand& operand : operands) {
      part.layouts[operand.name].offset = offset < 2 ? offset : ++i;
    }
    const Outcome alone = run_unchecked(part);
    for (const Operand& operand : operands) {
      if (!whole.outputs.contains(operand.name) || !detail::varies_by_row(operand.extent)) continue;
      const std::vector<double>& all = whole[operand.name];
      const std::vector<double>& some = alone[operand.name];
      const double* expected = all.data() + all.size() / batch_rows * part.first_row;
      is_same &= std::memcmp(some.data(), expected, some.size() * sizeof(double)) == 0;
    }
  }
  return is_same;
}

void expect_invariance(Request request) {
  // A mean over the batch depends on it by definition.
  request.options.erase("average");
  request.alignment.reset();
  Case batch = case_of(request, batch_rows);
  batch.regime = detail::Regime::many_rows;
  request.batch_invariant = batch.batch_invariant = true;
  INFO(summary_of(request));
  CHECK(is_invariant(batch));
}

// f32 outputs show every bit.
void expect_all_invariant(std::int64_t cols) {
  for (const OperationInfo& info : swept_operations())
    expect_invariance(made_valid({info.name, cols, DType::f32}));
}

TEST_CASE("every operation is invariant, with narrow vectors", "[invariance]") {
  expect_all_invariant(1026);
}

// The emulator would take minutes for these.
TEST_CASE("every operation is invariant, in odd rows", "[.][more_invariance]") {
  expect_all_invariant(769);
}
TEST_CASE("every operation is invariant, in a block", "[.][more_invariance]") {
  expect_all_invariant(4096);
}
TEST_CASE("every operation is invariant, in a cluster", "[.][more_invariance]") {
  expect_all_invariant(32768);
}

TEST_CASE("random requests are invariant", "[invariance]") {
  RandomRequests requests(5);
  for (int i = 0; i < (device::is_emulated() ? 6 : 60); ++i) {
    expect_invariance(requests.next(device::is_emulated() ? 13 : 18));
  }
}

TEST_CASE("16-bit rows are invariant, with fp32 results", "[invariance]") {
  const std::int64_t cols = GENERATE(7168, 50257);
  expect_invariance(
      {"layer_norm", cols, DType::bf16, {{"bias", "true"}, {"mean", "true"}, {"rstd", "true"}}});
}

TEST_CASE("a formula and its gradient are invariant", "[invariance]") {
  const auto formula = Formula::load(ROWJIT_SOURCE_DIR "/docs/examples/formulas/z_score.row");
  for (const std::string& op : {formula.op(), formula.backward_op()}) expect_invariance({op, 3000});
}

TEST_CASE("without the option, bits do differ", "[invariance]") {
  CHECK_FALSE(is_invariant({"layer_norm", {batch_rows, 4099}}));
}

}  // namespace
}  // namespace rowjit::testing
