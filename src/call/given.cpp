#include "call/given.hpp"

#include <algorithm>

#include "ir/form.hpp"
#include "support/errors.hpp"
#include "support/overloaded.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// Names are so short that a call to memcmp costs more than comparing them.
bool is_same_name(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i]) return false;
  }
  return true;
}

[[noreturn, gnu::noinline]] void reject_name(const OperationInfo& operation,
                                             std::string_view name) {
  for (const Operand& operand : operation.operands) {
    if (!is_table(operand) || name != "d" + operand.name) continue;
    reject("{}: {} is a table that is read by index, so it has no gradient", operation.name,
           operand.name);
  }
  reject("{}: {}", operation.name, unknown_name("operand", name, names_in(operation.operands)));
}

inline std::size_t find_operand(const OperationInfo& operation, std::string_view name) {
  const auto& operands = operation.operands;
  const auto found = std::find_if(operands.begin(), operands.end(), [name](const Operand& operand) {
    return is_same_name(operand.name, name);
  });
  if (found == operands.end()) reject_name(operation, name);
  return found - operands.begin();
}

}  // namespace

Given::Given(const OperationInfo& operation, Arguments arguments) {
  for (const Argument& argument : arguments) {
    const auto* scratch = std::get_if<Scratch>(&argument.value);
    if ((scratch != nullptr) != (argument.name == "scratch")) {
      reject("{}: a Scratch, and nothing else, goes by the name scratch", operation.name);
    }
    if (scratch != nullptr) {
      scratch_ = *scratch;
      continue;
    }
    const std::size_t operand = find_operand(operation, argument.name);
    if (has(operand)) reject("{}: {} is given twice", operation.name, argument.name);
    std::visit(Overloaded{[](Scratch) {}, [&](const auto& value) { set(operand, value); }},
               argument.value);
  }
}

std::size_t operand_index(const OperationInfo& operation, std::string_view name) {
  return find_operand(operation, name);
}

}  // namespace rowjit::detail
