// What the operations that draw have in common. A call gives each of their parameters as one number
// for all rows, or as a tensor with one for each.
#pragma once

#include "call/numbers.hpp"
#include "ir/sampling.hpp"
#include "ops/shapes.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {

inline std::string row_twin(std::string_view number) { return formatted("row_{}", number); }

// Each of the numbers, followed by its tensor.
inline std::vector<Operand> with_row_twins(const Shapes& shapes,
                                           const std::vector<Operand>& numbers) {
  std::vector<Operand> operands;
  for (const Operand& number : numbers) {
    Operand twin = tensor_input(row_twin(number.name), Extent::per_row, "the same for each row");
    twin.dtype = number.dtype;
    twin.needs = number.needs;
    operands.insert(operands.end(), {number, usually_absent(shareable(shapes.per_row(twin)))});
  }
  return operands;
}

// Empty if the call has neither.
inline std::optional<Value> parameter(ProgramBuilder& p, std::string_view number) {
  return p.has(row_twin(number)) ? p.input(row_twin(number)) : p.optional_input(number);
}

inline void require_one_twin(const Operation& operation, const Binding& binding) {
  const auto operands = binding.operands();
  for (std::size_t i = 1; i < operands.size(); ++i) {
    const BoundOperand& number = operands[i - 1];
    if (number.is_tensor() || is_default(number)) continue;
    if (operands[i].operand->name == row_twin(number.operand->name)) {
      reject("{}: it has both {} and {}; give one of them", operation.name, number.operand->name,
             operands[i].operand->name);
    }
  }
}

inline void require_drawable(std::string_view operation, std::int64_t cols) {
  if (cols > max_drawn_cols)
    reject("{}: a row has {} columns; a draw takes up to {}", operation, cols, max_drawn_cols);
}

inline std::vector<Operand> seed_numbers() {
  return {with_dtype(DType::i64, scalar_input("seed", 0, "the key of the random numbers")),
          with_dtype(DType::i64, scalar_input("offset", 0, "their counter, such as the step"))};
}

inline Seed seed_of(ProgramBuilder& p) {
  return {parameter(p, "seed").value(), parameter(p, "offset").value()};
}

}  // namespace rowjit::detail
