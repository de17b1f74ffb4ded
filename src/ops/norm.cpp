#include "call/contract.hpp"
#include "ops/quantization.hpp"
#include "rowjit/calls.hpp"

namespace rowjit::detail {
namespace {

// Only a norm of the sum as it is stored equals an add and then a norm.
Value add_residual(ProgramBuilder& p) {
  const Value x = p.input("x");
  if (!p.has("residual")) return x;
  const DType promoted = p.dtype_of("x") == p.dtype_of("residual") ? p.dtype_of("x") : DType::f32;
  const DType stored = p.has("residual_out") ? p.dtype_of("residual_out") : promoted;
  if (p.has("normalize_unrounded")) {
    const Value sum = (x + p.input("residual")).named("sum");
    p.output("residual_out", sum);
    return sum;
  }
  const Value sum = round_to(stored, x + p.input("residual")).named("sum");
  p.output("residual_out", sum);
  return sum;
}

Value affine(ProgramBuilder& p, Value y) {
  if (p.has("round_before_weight")) y = round_to(p.dtype_of("x"), y);
  if (p.has("weight")) {
    const Value weight = p.input("weight");
    y = y * (weight + p.input("weight_offset"));
  }
  return p.has("bias") ? y + p.input("bias") : y;
}

struct Normalized {
  Value y;
  Value rstd;
  std::optional<Value> mean{};
  std::optional<Value> largest{};  // of abs(y), if the norm's own exchange can bring it
};

Normalized rms_norm(ProgramBuilder& p) {
  const Value eps = p.input("eps");
  const Value x = add_residual(p);
  const Value rstd = rsqrt(row_mean(x * x) + eps).named("rstd");
  const Value y = affine(p, x * rstd);
  if (p.has("bias") || p.has("round_before_weight")) return {y, rstd};
  return {y, rstd, {}, row_max(abs(affine(p, x))) * rstd};
}

Normalized layer_norm(ProgramBuilder& p) {
  const Value x = add_residual(p);
  const Moments moments = row_moments(x);
  const Value rstd = rsqrt(moments.variance + p.input("eps")).named("rstd");
  return {affine(p, (x - moments.mean.named("mean")) * rstd), rstd, moments.mean};
}

void output(ProgramBuilder& p, const Normalized& normalized, Value y) {
  p.output("y", y);
  if (normalized.mean) p.output("mean", *normalized.mean);
  p.output("rstd", normalized.rstd);
}

Operand statistic(std::string name, std::string summary) {
  return usually_absent(row_output(std::move(name), std::move(summary)));
}

std::vector<Operand> norm_operands(float eps, const std::vector<Operand>& statistics) {
  std::vector<Operand> operands{
      tensor_input("x", Extent::matrix, "the rows"),
      usually_absent(tensor_input("residual", Extent::matrix, "added to x before the norm")),
      usually_present(tensor_input("weight", Extent::per_column, "multiplies the normalized row")),
      usually_absent(tensor_input("bias", Extent::per_column, "added last")),
      scalar_input("eps", eps, "added under the square root"),
      needing("weight", scalar_input("weight_offset", 0, "added to the weight in fp32")),
      switch_input("round_before_weight", "rounds the normalized row to the dtype of x"),
      switch_input("normalize_unrounded", "normalizes x + residual before it is rounded"),
      tensor_output("y", Extent::matrix, "the result"),
      needing("residual",
              usually_present(tensor_output("residual_out", Extent::matrix, "x + residual"))),
  };
  return joined(std::move(operands), statistics);
}

using Norm = Normalized (*)(ProgramBuilder&);

Operation with_residual(Operation norm) {
  norm.sum = {"residual_out", {"x", "residual"}};
  return norm;
}

Operation plain(OperationInfo info, Norm norm) {
  const auto define = [norm](ProgramBuilder& p) {
    const Normalized normalized = norm(p);
    output(p, normalized, normalized.y);
  };
  const auto is_like_x = [](const RecordedCall& call) {
    return call.dtype_of("residual") == call.dtype_of("x");
  };
  return differentiable(with_residual({std::move(info), define}),
                        {{"x", "residual_out"}, {"dx", "dresidual", is_like_x}});
}

Operation quantized(OperationInfo info, Norm norm) {
  info.summary = "y = " + info.name + "(x) / scale, in 8 bits";
  info.name = "quantized_" + info.name;
  const auto define = [norm](ProgramBuilder& p) {
    const Normalized normalized = norm(p);
    output(p, normalized, divided_by_scale(p, normalized.y, normalized.largest));
  };
  return with_quantization(with_residual({std::move(info), define}));
}

}  // namespace

std::vector<Operation> norm_operations() {
  const OperationInfo rms{
      "rms_norm", "y = x / sqrt(mean(x^2) + eps) * (weight + weight_offset) + bias",
      norm_operands(RmsNormOptions{}.eps, {statistic("rstd", "1 / sqrt(mean(x^2) + eps)")})};
  const OperationInfo layer{
      "layer_norm", "y = (x - mean(x)) / sqrt(var(x) + eps) * (weight + weight_offset) + bias",
      norm_operands(LayerNormOptions{}.eps,
                    {statistic("mean", "mean(x)"), statistic("rstd", "1 / sqrt(var(x) + eps)")})};
  return {plain(rms, rms_norm), plain(layer, layer_norm), quantized(rms, rms_norm),
          quantized(layer, layer_norm)};
}

}  // namespace rowjit::detail
