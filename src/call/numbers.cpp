#include "call/numbers.hpp"

#include <cmath>
#include <limits>

#include "support/elements.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {

BoundOperand bind_number(const OperationInfo& operation, const Operand& operand,
                         const Given::Value& value) {
  if (std::holds_alternative<Given::LeftOut>(value) && std::isnan(operand.default_value)) {
    reject("{}: {} is missing", operation.name, operand.name);
  }
  const auto* integer = std::get_if<std::int64_t>(&value);
  const auto* real = std::holds_alternative<Given::LeftOut>(value) ? &operand.default_value
                                                                   : std::get_if<double>(&value);
  if (integer == nullptr && real == nullptr) {
    reject("{}: {} must be a number, not a tensor", operation.name, operand.name);
  }
  const double number = integer != nullptr ? static_cast<double>(*integer) : *real;
  const auto require = [&](bool holds, std::string_view what) {
    if (!holds) reject("{}: {} must be {}, not {}", operation.name, operand.name, what, number);
  };
  if (operand.is_switch()) require(number == 0 || number == 1, "0 or 1");
  if (number < operand.least) require(false, formatted("at least {}", operand.least));
  if (number > operand.most) require(false, formatted("at most {}", operand.most));

  BoundOperand bound{&operand, operand.dtype.value(), 0, 0, 0, nullptr, 0, 1, 0, 1};
  if (!is_integer(bound.dtype)) {
    const bool is_meant = operand.may_be_nonfinite && !std::isfinite(number);
    require(is_meant || std::abs(number) <= std::numeric_limits<float>::max(), "finite in f32");
    bound.real = static_cast<float>(number);
  } else if (integer != nullptr) {
    bound.integer = *integer;
  } else {
    require(number == std::trunc(number) && std::abs(number) < 0x1p63, "a 64-bit integer");
    bound.integer = static_cast<std::int64_t>(number);
  }
  return bound;
}

bool is_default(const BoundOperand& number) {
  const double usual = number.operand->default_value;
  return is_integer(number.dtype) ? static_cast<double>(number.integer) == usual
                                  : number.real == static_cast<float>(usual);
}

}  // namespace rowjit::detail
