#include "ir/program.hpp"

#include <algorithm>

namespace rowjit::detail {

bool Program::has(std::string_view operand) const {
  return std::ranges::find(operands, operand, &Operand::name) != operands.end();
}

Size Program::width_of(std::size_t operand) const {
  // A special case compiles a real number in, which may be infinite and sizes nothing.
  const auto number = std::ranges::find_if(
      operands, [](const Operand& each) { return each.is_compiled && each.dtype == DType::i64; });
  const double k = number != operands.end() ? number->default_value : 0;
  return detail::width_of(operands[operand], static_cast<std::int64_t>(k));
}

std::vector<Output> Program::outputs_with(Axes axes) const {
  std::vector<Output> selected;
  for (const Output& output : outputs) {
    if (nodes[output.value].axes == axes) selected.push_back(output);
  }
  return selected;
}

std::optional<NodeId> Program::index_of(const Node& input) const {
  if (!is_table(operands[input.as<action::Input>().operand])) return std::nullopt;
  return input.arguments.front();
}

std::optional<NodeId> Program::guard_of(const Node& input) const {
  if (input.arguments.size() == (index_of(input) ? 1U : 0U)) return std::nullopt;
  return input.arguments.back();
}

}  // namespace rowjit::detail
