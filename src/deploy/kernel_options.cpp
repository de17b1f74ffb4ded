#include "deploy/kernel_options.hpp"

#include <algorithm>
#include <optional>

#include "ir/form.hpp"
#include "plan/ranges.hpp"
#include "rowjit/formula.hpp"
#include "support/errors.hpp"
#include "support/pins.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// A plus sign may come first.
template <class T>
std::optional<T> signed_number_in(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  return number_in<T>(text);
}

void pin(PlanChoices& choices, const std::string& name, const std::string& text) {
  const std::size_t index = index_of_name("plan choice", name, pin_names());
  const bool is_storage = index == integer_pins.size();
  if (is_storage ? choices.storage.has_value()
                 : (choices.*integer_pins[index].member).has_value()) {
    reject("{} is pinned twice", name);
  }
  if (is_storage) {
    choices.storage = parse_storage("storage", text);
    return;
  }
  const std::int64_t value = parse_integer(name, text);
  if (!std::in_range<int>(value)) reject("{} {} is far out of range", name, value);
  choices.*integer_pins[index].member = static_cast<int>(value);
}

void size_axis(AxisSizes& sizes, const OperationInfo& info, const std::string& assignment) {
  const auto [name, text] = split_assignment("--axis", assignment);
  std::vector<std::string> known;
  for (const Operand& operand : info.operands) {
    if (!names_axes(operand)) continue;
    for (const std::string& axis : operand.form->axes) {
      if (std::ranges::count(known, axis) == 0) known.push_back(axis);
    }
  }
  if (known.empty()) reject("{} names no axes, so it takes --rows and no --axis", info.name);
  index_of_name("axis", name, known);
  const std::int64_t size = parse_integer(name, text);
  if (size < 1) reject("the axis {} must have a size of at least 1, not {}", name, size);
  if (!sizes.emplace(name, size).second) reject("{} is given twice", name);
}

std::string built_in_backward(const std::string& op) {
  std::string name = operation(op).name + "_backward";
  if (std::ranges::count(operations(), name, &OperationInfo::name) == 0) {
    reject("{} has no backward: there is no operation {}", op, name);
  }
  return name;
}

}  // namespace

void KernelChoice::set_number(const Operand& operand, const std::string& text) {
  const std::string& name = operand.name;
  if (scalars.contains(name) || request.options.contains(name)) reject("{} is given twice", name);
  const std::string word = lowercase(text);
  const bool is_optional = operand.presence != Presence::required;
  if (operand.is_compiled && !(is_optional && word == "false")) {
    const std::int64_t value = parse_integer(name, text);
    scalars[name] = value;
    request.options[name] = std::to_string(value);
    return;
  }
  if (is_optional && (word == "true" || word == "false")) {
    request.options[name] = word;
    if (operand.is_switch()) scalars[name] = std::int64_t{word == "true" ? 1 : 0};
    return;
  }
  const Number number = scalars[name] = parse_number(name, text);
  const double value = std::visit([](auto any) { return static_cast<double>(any); }, number);
  if (is_optional) request.options[name] = value != operand.default_value ? "true" : "false";
}

void KernelChoice::append_scalars(std::vector<Argument>& arguments) const {
  for (const Operand& operand : operation(request.op).operands) {
    const auto option = request.options.find(operand.name);
    if (operand.is_number() && option != request.options.end() && option->second == "true" &&
        !scalars.contains(operand.name)) {
      reject("{0} is on, so it needs a value: {0}=NUMBER", operand.name);
    }
  }
  for (const auto& scalar : scalars) {
    std::visit([&](auto number) { arguments.push_back({scalar.first, number}); }, scalar.second);
  }
}

std::string KernelChoice::variant() const {
  std::map<std::string, std::string> values = request.options;
  for (const auto& [name, number] : scalars) {
    values[name] = std::visit([](auto any) { return formatted("{}", any); }, number);
  }
  std::vector<std::string> settings;
  settings.reserve(values.size());
  for (const auto& [name, value] : values) settings.push_back(formatted("{}={}", name, value));
  return join(settings, ",");
}

std::string KernelOptions::operation_id() const {
  if (op.empty()) reject("name an operation, before the flags; `rowjit ops` lists them");
  if (formula.empty() && !is_formula_file(op)) return backward ? built_in_backward(op) : op;
  const Formula parsed = formula.empty() ? Formula::load(op) : Formula(formula, op);
  return backward ? parsed.backward_op() : parsed.op();
}

KernelChoice KernelOptions::base() const {
  KernelChoice choice{{.op = operation_id()}};
  const OperationInfo info = operation(choice.request.op);
  Request& request = choice.request;
  for (const std::string& setting : settings) {
    const auto [name, value] = split_assignment("--set", setting);
    if (const Operand& operand = operand_named(info, name); operand.is_number()) {
      choice.set_number(operand, value);
    } else if (!request.options.emplace(name, value).second) {
      reject("{} is given twice", name);
    }
  }
  for (const std::string& text : pins) {
    const auto [name, value] = split_assignment("--plan", text);
    pin(request.plan, name, value);
  }
  for (const std::string& axis : axes) size_axis(choice.axes, info, axis);
  if (!cluster.empty()) pin(request.plan, "cluster", cluster);
  if (!rows.empty()) request.rows = parse_integer("rows", rows);
  request.arch = arch;
  request.strided = strided;
  request.batch_invariant = batch_invariant;
  if (!alignment.empty()) request.alignment = parse_alignment("alignment", alignment);
  return choice;
}

std::vector<KernelChoice> KernelOptions::all() const {
  KernelChoice choice = base();
  if (cols.empty()) reject("{} needs --cols, the length of a row", op);
  if (dtypes.empty()) reject("{} needs --dtype: f32, f16 or bf16", op);
  std::vector<KernelChoice> choices;
  for (const std::string& dtype : dtypes) {
    choice.request.dtype = parse_dtype(dtype);
    for (const std::string& length : cols) {
      const std::size_t dots = length.find("..");
      choice.request.cols = parse_integer("cols", length.substr(0, dots));
      choice.request.max_cols =
          dots == std::string::npos ? 0 : parse_integer("cols", length.substr(dots + 2));
      if (dots != std::string::npos && choice.request.max_cols < 1)
        reject("the range {} ends before it starts", quote(length));
      plan_of(last_range_of(choice.request));  // throws now, before any work is done
      choices.push_back(choice);
    }
  }
  return choices;
}

KernelChoice KernelOptions::one() const {
  if (cols.size() > 1 || dtypes.size() > 1) reject("this command takes one --cols and one --dtype");
  return all().front();
}

Request last_range_of(Request request) {
  if (request.max_cols <= request.cols || request.cols <= 0) return request;
  // A single width would not show whether there is a kernel for a range.
  if (range_around(request.max_cols).least == request.max_cols) --request.max_cols;
  request.cols = std::max(request.cols, range_around(request.max_cols).least);
  return request;
}

bool is_formula_file(std::string_view op) { return lowercase(op).ends_with(".row"); }

bool is_number(std::string_view text) { return signed_number_in<double>(text).has_value(); }

std::int64_t parse_integer(std::string_view what, std::string_view text) {
  const auto value = signed_number_in<std::int64_t>(text);
  if (!value) reject("{} must be a whole number within 64 bits, not {}", what, quote(text));
  return *value;
}

Number parse_number(std::string_view what, std::string_view text) {
  if (const auto integer = signed_number_in<std::int64_t>(text)) return *integer;
  if (const auto real = signed_number_in<double>(text)) return *real;
  reject("{} must be a number, not {}", what, quote(text));
}

std::pair<std::string, std::string> split_assignment(std::string_view what, std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string_view::npos || equals + 1 == text.size()) {
    reject("{} takes NAME=VALUE, not {}", what, quote(text));
  }
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

const Operand& operand_named(const OperationInfo& info, std::string_view name) {
  return info.operands[index_of_name(info.name + " operand", name, names_in(info.operands))];
}

}  // namespace rowjit::detail
