// The gated activations between the two projections of a transformer's MLP.
#include "ops/backward.hpp"
#include "ops/quantization.hpp"

namespace rowjit::detail {
namespace {

Value silu_gated(ProgramBuilder& p) {
  const Value opening = silu(p.input("gate"));
  return opening * p.input("up");
}

Value gelu_gated(ProgramBuilder& p) {
  const Value gate = p.input("gate");
  const Value opening = p.has("approximate") ? gelu_tanh(gate) : gelu(gate);
  return opening * p.input("up");
}

}  // namespace

std::vector<Operation> gated_activation_operations() {
  const Operand gate = tensor_input("gate", Extent::matrix, "passes through the activation");
  const Operand up = tensor_input("up", Extent::matrix, "multiplies that");
  const Operand approximate = switch_input("approximate", "takes gelu's tanh form");
  const Operand y = tensor_output("y", Extent::matrix, "the result");
  const auto swiglu =
      with_derived_backward({"swiglu", "y = silu(gate) * up", {gate, up, y}}, silu_gated);
  const auto geglu = with_derived_backward(
      {"geglu", "y = gelu(gate) * up", {gate, up, approximate, y}}, gelu_gated);
  const Operation quantized_swiglu = with_quantization(
      {{"quantized_swiglu", "y = silu(gate) * up / scale, in 8 bits", {gate, up, y}},
       [](ProgramBuilder& p) { p.output("y", divided_by_scale(p, silu_gated(p))); }});
  return {swiglu[0], swiglu[1], geglu[0], geglu[1], quantized_swiglu};
}

}  // namespace rowjit::detail
