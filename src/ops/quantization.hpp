// Rounding a result to 8 bits, with a scale for each row or each group of columns.
#pragma once

#include <algorithm>
#include <limits>

#include "call/operation.hpp"
#include "support/elements.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {

inline Value rounded_up_to_power_of_two(Value x) {
  // In float64, a product that is a power of two in f32 may lie just above that.
  return apply(Function::ceil_pow2, {x.builder->add(action::Round{DType::f32}, {x})});
}

inline Value quantization_scale(ProgramBuilder& p, Value y, std::optional<Value> row_largest) {
  if (p.has("static_scale")) return p.input("static_scale");
  const bool by_group = p.has("group_scale");
  const Value magnitude = abs(y);
  Value largest =
      by_group ? row_max(magnitude, Size(group_columns)) : row_largest.value_or(row_max(magnitude));
  if (p.has("floor")) largest = maximum(largest, p.input("floor"));
  const Value fitted = largest * (1 / largest_quantized(p.dtype_of("y")));
  Value scale = maximum(fitted, std::numeric_limits<float>::min());
  if (p.has("power_of_two")) scale = rounded_up_to_power_of_two(scale);
  p.output(by_group ? "group_scale" : "scale", scale.named("step"));
  return scale;
}

// Outputs the scale, and gives y over it. `row_largest` is that of abs(y), if an exchange that the
// program has anyway can bring it.
inline Value divided_by_scale(ProgramBuilder& p, Value y, std::optional<Value> row_largest = {}) {
  const Value inverse = (1 / quantization_scale(p, y, row_largest)).named("inverse");
  return y * spread(inverse, Size(group_columns), Size::cols());
}

inline void require_fitted_scale(const Operation& operation, std::int64_t /*cols*/,
                                 const Signature& signature) {
  for (const char* option : {"floor", "power_of_two"}) {
    if (!operation.has(signature, option) || !operation.has(signature, "static_scale")) continue;
    reject("{}: {} is for a scale that is fitted, but static_scale is used as it is",
           operation.name, option);
  }
}

// Makes the output y one of 8 bits, and adds the operands that `divided_by_scale` takes.
inline Operation with_quantization(Operation operation) {
  std::vector<Operand>& operands = operation.operands;
  Operand& y = *std::ranges::find(operands, "y", &Operand::name);
  y.dtype = DType::e4m3;
  y.dtypes = {DType::e4m3, DType::e5m2, DType::i8};
  for (Operand scale : {usually_present(row_output("scale", "fitted to each row")),
                        usually_absent(tensor_output("group_scale", Extent::per_group,
                                                     "fitted to each 128 columns")),
                        usually_absent(shareable(row_input("static_scale", "not fitted")))}) {
    // A scale that was rounded for its output would not be the one that was used.
    scale.dtypes = {DType::f32};
    operation.one_of.push_back(scale.name);
    operands.push_back(with_dtype(DType::f32, scale));
  }
  operands.push_back(
      with_range(0, std::numeric_limits<double>::infinity(),
                 optional_number("floor", 0, "the least magnitude that a scale is fitted to")));
  operands.push_back(switch_input("power_of_two", "rounds a fitted scale up to one"));
  operation.require_signature_fit = require_fitted_scale;
  return operation;
}

}  // namespace rowjit::detail
