#include <limits>

#include "call/contract.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

constexpr double largest_float = std::numeric_limits<float>::max();

// A mask of this size changes the odds by a factor of 1e13, so it is meant to ban.
constexpr double banning_mask = 32;

bool has_mask(const ProgramBuilder& p, bool is_boolean) {
  return p.has("mask") && (p.dtype_of("mask") == DType::boolean) == is_boolean;
}

// At a temperature of 0, the largest logits share all of the probability.
Value is_greedy(ProgramBuilder& p) {
  return equal(p.input("temperature"), p.constant(0)).named("is_greedy");
}

Value scale_of(ProgramBuilder& p, Value if_greedy) {
  if (!p.has("temperature")) return p.input("scale");
  const Value quotient = p.input("scale") / p.input("temperature");
  const Value finite = minimum(maximum(quotient, -largest_float), p.constant(largest_float));
  return where(is_greedy(p), if_greedy, finite).named("row_scale");
}

Value where_kept(ProgramBuilder& p, Value x, double otherwise) {
  if (has_mask(p, true)) x = where(p.input("mask"), x, otherwise);
  return p.has("length") ? where(less(p.column_index(), p.input("length")), x, otherwise) : x;
}

void read_only_valid_columns(ProgramBuilder& p) {
  if (p.has("length")) p.read_rows_until(p.input("length"));
}

// However large it is, a finite mask is nothing beside logits over a temperature of 0. So a greedy
// row is ranked as at a temperature of 1, and by only those parts of the mask that ban.
Value added_mask(ProgramBuilder& p) {
  const Value mask = p.input("mask");
  if (!p.has("temperature")) return mask;
  const Value slight = where(is_greedy(p), banning_mask, p.constant(0)).named("slight");
  return where(less(abs(mask), slight), 0, mask);
}

struct Shifted {
  Value exponent;  // scale * x, less its maximum
  Value sum;       // of exp(exponent)
};

Shifted shift(ProgramBuilder& p, Value logits, Value rate) {
  if (p.has("temperature")) rate = where(is_greedy(p), largest_float, rate);
  const Value x = where_kept(p, logits, -infinity);
  const auto [max, sum] = row_max_sum_exp(x, rate.named("rate"));
  return {(x - max.named("peak")) * rate, sum};
}

// The scale's size applies after the maximum is subtracted, so that scale * x cannot overflow.
Shifted shift(ProgramBuilder& p) {
  const Value scale = scale_of(p, p.input("scale"));
  if (has_mask(p, false)) {
    // With a rate below 1, it would be the mask that overflows.
    const Value rate = maximum(abs(scale), 1);
    const Value scaled = p.input("x") * (scale / rate);
    return shift(p, scaled + added_mask(p) * (1 / rate), rate);
  }
  const Value direction = sign(scale).named("direction");
  // A rate of 0 would turn the -inf of a dropped column into NaN. The direction is 0 then anyway.
  const bool drops_columns = p.has("length") || p.has("mask");
  const Value rate =
      drops_columns ? maximum(abs(scale), std::numeric_limits<float>::min()) : abs(scale);
  return shift(p, p.input("x") * direction, rate);
}

void softmax_forward(ProgramBuilder& p) {
  read_only_valid_columns(p);
  const auto [exponent, sum] = shift(p);
  const Value normalizer = (p.constant(1) / sum).named("normalizer");
  p.output("y", exp(exponent) * normalizer);
}

void log_softmax_forward(ProgramBuilder& p) {
  read_only_valid_columns(p);
  auto [exponent, sum] = shift(p);
  if (p.has("temperature")) {
    // This takes the losers of a greedy row the rest of the way to -inf.
    exponent = exponent * where(is_greedy(p), largest_float, p.constant(1)).named("stretch");
  }
  p.output("y", exponent - log(sum).named("log_sum"));
}

// A greedy row does not change with small changes of its logits.
void output_gradients(ProgramBuilder& p, Value of_logits) {
  const Value dz = where_kept(p, of_logits, 0);
  p.output("dx", dz * scale_of(p, p.constant(0)));
  p.output("dmask", p.has("temperature") ? where(is_greedy(p), 0, dz) : dz);
}

// This is -sum(dx * x) / temperature, but not when worked out from a rounded y. The terms of dx sum
// to 0, so any offset that the logits share would multiply their rounding errors. So it starts
// again from x, and takes the offset out.
void output_dtemperature(ProgramBuilder& p, bool is_logarithm) {
  if (!p.has("dtemperature")) return;
  const Value zero = p.constant(0);
  const auto [exponent, sum] = shift(p);
  const Value mass = (exp(exponent) * (1 / sum)).named("mass");
  const Value logit = where_kept(p, p.input("x"), 0);
  const Value center = row_sum(where(equal(mass, zero), 0, mass * logit)).named("center");
  const Value pull = is_logarithm ? p.input("dy") : mass * p.input("dy");
  const Value drate = row_sum(where(equal(pull, zero), 0, pull * (logit - center))).named("drate");

  const Value temperature = p.optional_input("temperature").value_or(p.constant(1));
  Value gradient = where(equal(temperature, zero), 0, -drate * scale_of(p, zero) / temperature);
  if (p.has("length")) gradient = where(less(p.integer(0), p.input("length")), gradient, 0);
  p.output("dtemperature", gradient);
}

void softmax_backward(ProgramBuilder& p) {
  read_only_valid_columns(p);
  const Value y = p.input("y");
  const Value dy = p.input("dy");
  const Value expected = row_sum(where_kept(p, y * dy, 0)).named("expected");
  output_gradients(p, (dy - expected) * y);
  output_dtemperature(p, false);
}

void log_softmax_backward(ProgramBuilder& p) {
  const Value dy = p.input("dy");
  const Value outflow = row_sum(dy).named("outflow");
  output_gradients(p, dy - exp(p.input("y")) * outflow);
  output_dtemperature(p, true);
}

Operand mask_operand(std::string summary) {
  Operand operand = tensor_input("mask", Extent::matrix, std::move(summary));
  operand.dtypes = {DType::f32, DType::f16, DType::bf16, DType::boolean};
  return usually_absent(shareable(operand));
}

bool needs_no_logits(const RecordedCall& call) { return !call.wants("temperature"); }

// y has what an added mask did.
bool needs_no_mask(const RecordedCall& call) {
  return needs_no_logits(call) && call.dtype_of("mask") != DType::boolean;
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
      mask_operand("added to the scaled x; a boolean one keeps the columns where it is true"),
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
      with_dtype(DType::boolean,
                 mask_operand("the forward's; only dtemperature needs an added one")),
      usually_absent(tensor_input("x", Extent::matrix, "the logits, for dtemperature")),
      needing("x", usually_absent(row_output("dtemperature", "the gradient of the temperature"))),
  };
  const std::vector<Link> links{{"x", "", needs_no_logits}, {"mask", "", needs_no_mask}};
  return {
      differentiable(
          {{"softmax", "y = exp(scale x) / sum(exp(scale x))", operands}, softmax_forward}, links),
      differentiable(
          {{"log_softmax", "y = scale x - logsumexp(scale x)", operands}, log_softmax_forward},
          links),
      {{"softmax_backward", "dx = scale y (dy - sum(y dy))", backward_operands}, softmax_backward},
      {{"log_softmax_backward", "dx = scale (dy - exp(y) sum(dy))", backward_operands},
       log_softmax_backward},
  };
}

}  // namespace rowjit::detail
