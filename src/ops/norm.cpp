#include <algorithm>
#include <limits>

#include "call/contract.hpp"
#include "rowjit/calls.hpp"
#include "support/elements.hpp"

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

Value quantization_scale(ProgramBuilder& p, const Normalized& normalized) {
  if (p.has("static_scale")) return p.input("static_scale");
  const bool by_group = p.has("group_scale");
  const Value magnitude = abs(normalized.y);
  const Value largest = by_group ? row_max(magnitude, Size(group_columns))
                                 : normalized.largest.value_or(row_max(magnitude));
  const Value fitted = largest * (1 / largest_quantized(p.dtype_of("y")));
  const Value scale = maximum(fitted, std::numeric_limits<float>::min()).named("step");
  p.output(by_group ? "group_scale" : "scale", scale);
  return scale;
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
  Operand& y = *std::ranges::find(info.operands, "y", &Operand::name);
  y.dtype = DType::e4m3;
  y.dtypes = {DType::e4m3, DType::e5m2, DType::i8};
  info.operands.push_back(usually_present(row_output("scale", "fitted to each row")));
  info.operands.push_back(usually_absent(with_dtype(
      DType::f32, tensor_output("group_scale", Extent::per_group, "fitted to each 128 columns"))));
  info.operands.push_back(usually_absent(shareable(row_input("static_scale", "not fitted"))));
  // A scale that was rounded for its output would not be the one that was used.
  for (Operand& operand : info.operands) {
    if (operand.name.ends_with("scale")) operand.dtypes = {DType::f32};
  }

  const auto define = [norm](ProgramBuilder& p) {
    const Normalized normalized = norm(p);
    const Value inverse = (1 / quantization_scale(p, normalized)).named("inverse");
    output(p, normalized, normalized.y * spread(inverse, Size(group_columns), Size::cols()));
  };
  return with_residual(
      {std::move(info), define, nullptr, {"scale", "group_scale", "static_scale"}});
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
