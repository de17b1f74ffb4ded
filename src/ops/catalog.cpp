#include "rowjit/catalog.hpp"

#include "ops/formula_operations.hpp"
#include "program/interpreter.hpp"
#include "program/overlap.hpp"
#include "rowjit/reference.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit {
namespace detail {

const std::vector<Operation>& built_in_operations() {
  // Never destroyed: other threads and static destructors may still launch while the process exits.
  static const auto* const all = [] {
    auto* list = new std::vector<Operation>;
    for (const auto& family :
         {softmax_operations(), reduce_operations(), norm_operations(), norm_backward_operations(),
          gated_norm_operations(), loss_operations(), shard_loss_operations(),
          distribution_operations(), topk_operations()}) {
      list->insert(list->end(), family.begin(), family.end());
    }
    return list;
  }();
  return *all;
}

const Operation& find_operation(std::string_view name) {
  for (const Operation& operation : built_in_operations()) {
    if (operation.name == name) return operation;
  }
  if (const Operation* formula = find_formula(name)) return *formula;
  reject("{}", unknown_name("operation", name, names_in(built_in_operations())));
}

}  // namespace detail

std::vector<OperationInfo> operations() {
  return {detail::built_in_operations().begin(), detail::built_in_operations().end()};
}

OperationInfo operation(std::string_view name) { return detail::find_operation(name); }

void interpret(std::string_view op, Arguments arguments) {
  const detail::Operation& operation = detail::find_operation(op);
  const detail::Binding binding = operation.bind(arguments);
  detail::interpret(operation.program(binding.signature()), binding);
}

std::vector<OutputCheck> check(std::string_view op, Arguments arguments) {
  const detail::Operation& operation = detail::find_operation(op);
  const detail::Binding binding = operation.bind(arguments);
  detail::require_nothing_in_place(operation.name, binding);
  return detail::check(operation.program(binding.signature()), binding);
}

}  // namespace rowjit
