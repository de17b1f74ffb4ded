#include <algorithm>
#include <cmath>

#include "cli/commands.hpp"
#include "cli/print.hpp"
#include "ops/catalog/catalog.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

std::string declared_shape(const Operand& operand) {
  if (!detail::is_table(operand)) return operand.shape + (operand.may_be_shared ? " or []" : "");
  // The text of a width that follows from a compiled number is not in the form.
  const std::vector<std::string>& axes = operand.form->axes;
  std::size_t end =
      std::string_view("[").size() + *operand.form->indexed * std::string_view(", ").size();
  for (std::size_t i = 0; i <= *operand.form->indexed; ++i) end += axes[i].size();
  return std::string(operand.shape).insert(end, " by index");
}

std::string shape_of(const Operand& operand, const Operand& first) {
  if (operand.form != nullptr) return declared_shape(operand);
  if (detail::names_axes(first) && !operand.is_number()) return "[]";
  switch (operand.extent) {
    case Extent::scalar: return operand.is_number() ? "number" : "[]";
    case Extent::per_row: return operand.may_be_shared ? "[rows] or []" : "[rows]";
    case Extent::per_column: return "[cols]";
    case Extent::per_group: return formatted("[rows, cols/{}]", group_columns);
    case Extent::per_winner: return "[rows, k]";
    case Extent::matrix: break;
  }
  return "[rows, cols]";
}

std::string default_of_number(const Operand& number) {
  if (std::isnan(number.default_value)) return "no default";
  return formatted("default {:g}{}", number.default_value,
                   number.is_compiled ? "; compiled in" : "");
}

std::string dtypes_of(const Operand& tensor) {
  if (!tensor.dtype) return "";
  if (tensor.dtypes.size() == 1) return std::string(name_of(*tensor.dtype));
  std::vector<std::string> others;
  for (const DType dtype : tensor.dtypes) {
    if (dtype != tensor.dtype) others.emplace_back(name_of(dtype));
  }
  return formatted("{} by default{}", name_of(*tensor.dtype),
                   others.empty() ? "" : ", or " + detail::alternatives(others));
}

std::string defaults_of(const Operand& operand) {
  if (operand.is_number()) return default_of_number(operand);
  std::string dtypes = dtypes_of(operand);
  if (operand.presence == Presence::required) return dtypes;
  const std::string usual = operand.presence == Presence::usually_absent ? "off"
                            : operand.needs.empty()                      ? "on"
                                                    : formatted("on with {}", operand.needs);
  return formatted("optional, {}{}{}", usual, dtypes.empty() ? "" : "; ", dtypes);
}

std::string names_of(const detail::Operation& operation, detail::OperandSet operands) {
  std::vector<std::string> names;
  for (const std::size_t operand : operands) names.push_back(operation.operands[operand].name);
  return detail::alternatives(names);
}

void show_contract(const detail::Operation& operation) {
  const detail::Contract contract = detail::contract_of(operation);
  if (!operation.one_of.empty()) {
    print("  It has exactly one of {}.\n", detail::alternatives(operation.one_of));
  }
  if (!contract.mixing_rows.empty()) {
    print("  It needs scratch with {}.\n", names_of(operation, contract.mixing_rows));
  }
  if (contract.backward != nullptr) {
    print("  Its backward, {}, may take {} from the call.\n", contract.backward->name,
          names_of(operation, contract.ever_kept() - contract.numbers));
  }
}

void show(const detail::Operation& operation) {
  const Operand& first = operation.operands.front();
  std::size_t name_width = 19;
  std::size_t shape_width = 0;
  for (const Operand& operand : operation.operands) {
    name_width = std::max(name_width, operand.name.size());
    shape_width = std::max(shape_width, shape_of(operand, first).size());
  }
  print("{}: {}\n", operation.name, operation.summary);
  for (const Operand& operand : operation.operands) {
    std::string line = formatted("  {:3} {:{}} {:{}} ", operand.role == Role::input ? "in" : "out",
                                 operand.name, name_width, shape_of(operand, first), shape_width);
    if (!operand.summary.empty()) line += " " + operand.summary;
    if (const std::string defaults = defaults_of(operand); !defaults.empty()) {
      line += formatted(" ({})", defaults);
    }
    print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
  show_contract(operation);
  print("\n");
}

}  // namespace

void show_operations(const KernelOptions& only) {
  if (only == KernelOptions{}) {
    std::ranges::for_each(detail::built_in_operations(), show);
  } else {
    show(detail::find_operation(only.operation_id()));
  }
  print(
      "--set NAME=true or NAME=false switches an optional tensor, and --set NAME=DTYPE gives "
      "a tensor\na dtype other than that of x. `rowjit run` has the inputs that it is given.\n");
}

}  // namespace rowjit::tools
