// What every operation's contract must hold to, since the bindings take it on trust.
#include "common/catch.hpp"
#include "common/random_requests.hpp"
#include "ops/catalog/catalog.hpp"
#include "runtime/spec.hpp"

namespace rowjit::detail {
namespace {

// With a gradient wanted for all that could have one.
RecordedCall recorded(const Contract& contract, const Signature& signature) {
  RecordedCall call{contract.operation, {}, {}, {}};
  for (std::size_t i = 0; i < contract.operation.operands.size(); ++i) {
    const auto dtype = signature[i];
    if (!dtype) continue;
    if (contract.outputs.has(i)) {
      call.outputs.add(i);
    } else {
      call.inputs.add(i, *dtype);
      call.wanted.add(i);
    }
  }
  return call;
}

void check_wiring(const Contract& contract, const Signature& signature) {
  const Contract backward = contract_of(*contract.backward);
  const Wiring wiring = contract.wire(recorded(contract, signature));
  OperandSet wired;
  for (std::size_t i = 0; i < contract.operation.operands.size(); ++i) {
    const Operand& operand = contract.operation.operands[i];
    CAPTURE(operand.name);
    if (const auto gradient = wiring.gradients[i]) wired.add(*gradient);
    const auto value = wiring.values[i];
    if (!value) continue;
    wired.add(*value);
    CHECK(!backward.outputs.has(*value));
    // A call does not pass on a number that it left out.
    CHECK(backward.operation.operands[*value].default_value == operand.default_value);
  }
  CHECK((backward.required - wired).empty());
}

TEST_CASE("contracts agree with programs and backwards", "[contract]") {
  testing::RandomRequests requests(3);
  for (int i = 0; i < 400; ++i) {
    const Request request = requests.next(10);
    const Operation& operation = find_operation(request.op);
    const Contract contract = contract_of(operation);
    const Signature signature = operation.signature(request.dtype, request.options);
    CAPTURE(request.op, request.options);

    bool mixes_rows = false;
    for (const std::size_t operand : contract.mixing_rows) {
      mixes_rows |= signature[operand].has_value();
    }
    CHECK((mixes_rows || !sum_counts_of(operation.program(signature)).any()));
    if (contract.backward != nullptr) check_wiring(contract, signature);
  }
}

TEST_CASE("shapes follow from extents", "[contract]") {
  using Shape = std::vector<std::int64_t>;
  const auto shape = [](Extent extent) {
    return shape_of<std::int64_t>(extent, Shape{2, 3, 129}, 4);
  };
  CHECK(shape(Extent::scalar).empty());
  CHECK(shape(Extent::per_row) == Shape{2, 3});
  CHECK(shape(Extent::per_column) == Shape{129});
  CHECK(shape(Extent::matrix) == Shape{2, 3, 129});
  CHECK(shape(Extent::per_group) == Shape{2, 3, 2});
  CHECK(shape(Extent::per_winner) == Shape{2, 3, 4});
}

}  // namespace
}  // namespace rowjit::detail
