// The orthonormal Walsh-Hadamard transform, which spreads a row's outliers before it is quantized.
#include <bit>

#include "ops/quantization.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

constexpr std::int64_t widest_transform = 32768;

Value transformed(ProgramBuilder& p, std::string_view input) {
  Group by;
  if (p.has("group")) by = Size(static_cast<std::int64_t>(p.compiled_value("group").value()));
  return hadamard(p.input(input), by);
}

Value scaled_transform(ProgramBuilder& p, std::string_view input) {
  return times(transformed(p, input), p.optional_input("scale"));
}

void require_transform_width(const Operation& operation, std::int64_t cols, std::int64_t group) {
  if (group == 0) {
    if (cols <= widest_transform && std::has_single_bit<std::uint64_t>(cols)) return;
    reject("{}: a row has {}; without a group it must have a power of two, up to {}",
           operation.name, counted(cols, "column"), widest_transform);
  }
  if (!std::has_single_bit<std::uint64_t>(group) || cols % group != 0) {
    reject("{}: group is {}; it must be a power of two that divides the row's {}", operation.name,
           group, counted(cols, "column"));
  }
}

Operation transform(OperationInfo info, void (*define)(ProgramBuilder&)) {
  Operation operation{std::move(info), define};
  operation.require_number_fit = require_transform_width;
  return operation;
}

}  // namespace

std::vector<Operation> hadamard_operations() {
  const Operand x = tensor_input("x", Extent::matrix, "the rows");
  const Operand group = usually_absent(with_range(
      0, widest_transform,
      compiled_input("group", 0, "n, the columns that are transformed together; 0 for the row")));
  const Operand scale = optional_number("scale", 1, "multiplies the result");
  const Operand y = tensor_output("y", Extent::matrix, "the result");
  return {
      differentiable(transform({"hadamard",
                                "y = x H / sqrt(n) * scale, with Sylvester's matrix H",
                                {x, group, scale, y}},
                               [](ProgramBuilder& p) { p.output("y", scaled_transform(p, "x")); })),
      // H is symmetric.
      transform({"hadamard_backward",
                 "the gradient of hadamard",
                 {tensor_input("dy", Extent::matrix, "the gradient of y"), group, scale,
                  tensor_output("dx", Extent::matrix, "the gradient of x")}},
                [](ProgramBuilder& p) { p.output("dx", scaled_transform(p, "dy")); }),
      with_quantization(transform(
          {"quantized_hadamard", "y = hadamard(x) / scale, in 8 bits", {x, group, y}},
          [](ProgramBuilder& p) { p.output("y", divided_by_scale(p, transformed(p, "x"))); }))};
}

}  // namespace rowjit::detail
