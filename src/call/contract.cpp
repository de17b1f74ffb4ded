#include "call/contract.hpp"

#include <algorithm>
#include <cmath>

namespace rowjit::detail {

bool RecordedCall::has(std::string_view operand) const {
  const std::size_t index = operand_index(operation, operand);
  return inputs[index] || outputs.has(index);
}

bool RecordedCall::wants(std::string_view input) const {
  return wanted.has(operand_index(operation, input));
}

std::optional<DType> RecordedCall::dtype_of(std::string_view input) const {
  return inputs[operand_index(operation, input)];
}

Contract::Contract(const Operation& operation, const Operation* backward)
    : operation(operation), backward(backward) {
  for (std::size_t i = 0; i < operation.operands.size(); ++i) sort_operand(i);
  if (!operation.averaging.empty()) mixing_rows.add(operand_index(operation, operation.averaging));
  if (!operation.sum.output.empty()) sum = operand_index(operation, operation.sum.output);
  for (const std::string& term : operation.sum.terms) terms.add(operand_index(operation, term));

  if (backward == nullptr) return;
  for (const Link& link : operation.links) routes_.push_back(route_for(link).value());
  for (const Operand& operand : backward->operands) {
    if (const auto route = route_for({operand.name, operand.name})) routes_.push_back(*route);
  }
}

void Contract::sort_operand(std::size_t index) {
  const Operand& operand = operation.operands[index];
  const bool is_output = operand.role == Role::output;
  (is_output ? outputs : operand.is_number() ? numbers : tensor_inputs).add(index);
  const bool has_default = operand.is_number() && !std::isnan(operand.default_value);
  if (operand.presence == Presence::required && !has_default) required.add(index);
  if (is_output && is_table(operand)) written_tables.add(index);
  if (is_summed(operand)) mixing_rows.add(index);
  if (operand.is_compiled && !compiled_number) compiled_number = index;
  if (!operand.needs.empty()) needs_[index] = operand_index(operation, operand.needs);
}

// Where a name is both a gradient's and an operand's, as the loss's dx is, it means the gradient.
std::optional<Contract::Route> Contract::route_for(const Link& link) const {
  Route route{static_cast<std::uint8_t>(operand_index(*backward, link.operand)), std::nullopt,
              false, link.applies};
  if (link.source.empty()) return route;
  for (const auto& [operand, gradient] : operation.gradients) {
    if (gradient != link.source) continue;
    route.forward_operand = operand_index(operation, operand);
    route.is_gradient = true;
    return route;
  }
  const auto found = std::ranges::find(operation.operands, link.source, &Operand::name);
  if (found == operation.operands.end()) return std::nullopt;
  route.forward_operand = found - operation.operands.begin();
  return route;
}

DType Contract::usual_dtype(std::size_t output, const Signature& inputs) const {
  if (const auto declared = operation.operands[output].dtype) return *declared;
  const DType first = inputs[0].value_or(DType::f32);
  const DType model = inputs[needs_[output].value_or(0)].value_or(first);
  // What follows an 8-bit matrix is not itself meant to have 8 bits.
  if (model > DType::bf16) return DType::f32;
  if (output == sum) {
    for (const std::size_t term : terms) {
      if (inputs[term].value_or(model) != model) return DType::f32;
    }
  }
  return model;
}

std::optional<std::size_t> Contract::shape_model(std::size_t output,
                                                 const Signature& inputs) const {
  const auto is_per_column = [&](std::size_t operand) {
    return operation.operands[operand].extent == Extent::per_column;
  };
  if (!is_per_column(output) || names_axes(operation.operands[output])) return std::nullopt;
  if (const auto needed = needs_[output]; needed && inputs[*needed]) return *needed;
  // A formula's own sums run over the heads too. A built-in's dbias goes with its dweight.
  if (operation.formula != nullptr) return std::nullopt;
  for (const std::size_t input : tensor_inputs) {
    if (is_per_column(input) && inputs[input]) return input;
  }
  return std::nullopt;
}

bool Contract::can_have(std::size_t operand, const RecordedCall& call) const {
  if (!outputs.has(operand)) return call.inputs[operand].has_value();
  return !needs_[operand] || call.inputs[*needs_[operand]];
}

Wiring Contract::wire(const RecordedCall& call) const {
  Wiring wiring;
  OperandSet settled;  // of the backward's inputs
  for (const auto& [to, from, is_gradient, applies] : routes_) {
    if (settled.has(to) || (applies != nullptr && !applies(call))) continue;
    if (!from) {
      settled.add(to);
    } else if (is_gradient && !outputs.has(*from)) {
      if (call.inputs[*from] && !wiring.gradients[*from]) wiring.gradients[*from] = to;
    } else if (is_gradient ? call.outputs.has(*from) : can_have(*from, call)) {
      (is_gradient ? wiring.gradients : wiring.values)[*from] = to;
      if (!is_gradient) wiring.kept.add(*from);
      settled.add(to);
    }
  }
  return wiring;
}

OperandSet Contract::ever_kept() const {
  OperandSet kept;
  for (const Route& route : routes_) {
    if (route.forward_operand && !route.is_gradient) kept.add(*route.forward_operand);
  }
  return kept;
}

}  // namespace rowjit::detail
