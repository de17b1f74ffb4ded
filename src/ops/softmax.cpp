#include "ops/operation.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

struct Shifted {
  Value exponent;  // scale * x, less its maximum
  Value sum;       // of exp(exponent)
};

// At a temperature of 0, the largest logits share all of the probability. The limit is enough for
// that, and still leaves a mask of the lowest float its effect.
Value scale_of(ProgramBuilder& p) {
  if (!p.has("temperature")) return p.input("scale");
  constexpr double limit = 0x1p40;
  const Value without_negative_zero = p.input("temperature") + 0.0;
  const Value quotient = p.input("scale") / without_negative_zero;
  return minimum(maximum(quotient, -limit), p.constant(limit)).named("row_scale");
}

Value within_length(ProgramBuilder& p, Value x, double otherwise) {
  return p.has("length") ? where(less(p.column_index(), p.input("length")), x, otherwise) : x;
}

Shifted shift(ProgramBuilder& p, Value logits, Value rate) {
  const Value x = within_length(p, logits, -infinity);
  const auto [max, sum] = row_max_sum_exp(x, rate.named("rate"));
  return {(x - max.named("peak")) * rate, sum};
}

// The scale's size applies after the maximum is subtracted, so that scale * x cannot overflow.
Shifted shift(ProgramBuilder& p) {
  const Value scale = scale_of(p);
  if (p.has("mask")) {
    // With a rate below 1, it would be the mask that overflows.
    const Value rate = maximum(abs(scale), 1);
    const Value scaled = p.input("x") * (scale / rate);
    return shift(p, scaled + p.input("mask") * (1 / rate), rate);
  }
  const Value direction = sign(scale).named("direction");
  // A rate of 0 would turn the -inf past the length into NaN. The direction is 0 then anyway.
  const Value rate =
      p.has("length") ? maximum(abs(scale), std::numeric_limits<float>::min()) : abs(scale);
  return shift(p, p.input("x") * direction, rate);
}

void softmax(ProgramBuilder& p) {
  const auto [exponent, sum] = shift(p);
  const Value normalizer = (p.constant(1) / sum).named("normalizer");
  p.output("y", exp(exponent) * normalizer);
}

void log_softmax(ProgramBuilder& p) {
  const auto [exponent, sum] = shift(p);
  p.output("y", exponent - log(sum).named("log_sum"));
}

void output_gradients(ProgramBuilder& p, Value of_logits) {
  const Value dz = within_length(p, of_logits, 0);
  p.output("dx", dz * scale_of(p));
  p.output("dmask", dz);
}

void softmax_backward(ProgramBuilder& p) {
  const Value y = p.input("y");
  const Value dy = p.input("dy");
  const Value expected = row_sum(within_length(p, y * dy, 0)).named("expected");
  output_gradients(p, (dy - expected) * y);
}

void log_softmax_backward(ProgramBuilder& p) {
  const Value dy = p.input("dy");
  const Value outflow = row_sum(dy).named("outflow");
  output_gradients(p, dy - exp(p.input("y")) * outflow);
}

}  // namespace

std::vector<Operation> softmax_operations() {
  const Operand temperature = usually_absent(shareable(row_input("temperature", "divides x")));
  const Operand length = usually_absent(shareable(with_dtype(
      DType::i64, tensor_input("length", Extent::per_row, "later columns count as -inf"))));
  const std::vector<Operand> operands{
      tensor_input("x", Extent::matrix, "the logits"),
      scalar_input("scale", 1, "multiplies x"),
      tensor_output("y", Extent::matrix, "the result"),
      temperature,
      usually_absent(tensor_input("mask", Extent::matrix, "added to the scaled x")),
      length,
  };
  const std::vector<Operand> backward_operands{
      tensor_input("y", Extent::matrix, "the forward's result"),
      tensor_input("dy", Extent::matrix, "its gradient"),
      scalar_input("scale", 1, "the forward's scale"),
      tensor_output("dx", Extent::matrix, "the gradient of the logits"),
      temperature,
      length,
      usually_absent(tensor_output("dmask", Extent::matrix, "the gradient of the mask")),
  };
  return {
      {{"softmax", "y = exp(scale x) / sum(exp(scale x))", operands}, softmax},
      {{"log_softmax", "y = scale x - logsumexp(scale x)", operands}, log_softmax},
      {{"softmax_backward", "dx = scale y (dy - sum(y dy))", backward_operands}, softmax_backward},
      {{"log_softmax_backward", "dx = scale (dy - exp(y) sum(dy))", backward_operands},
       log_softmax_backward},
  };
}

}  // namespace rowjit::detail
