#include "call/operation.hpp"

#include <algorithm>
#include <utility>

#include "call/numbers.hpp"
#include "ir/rewrite.hpp"
#include "support/errors.hpp"
#include "support/parse.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// What an option says of one operand.
struct Setting {
  bool is_present = true;
  std::optional<DType> dtype{};
};

Setting parse_setting(const Operation& operation, const Operand& operand, const std::string& text) {
  if (operand.is_number() && operand.presence == Presence::required) {
    reject("{}: {} is an argument of each launch, not an option of the kernel", operation.name,
           operand.name);
  }
  const std::string word = lowercase(text);
  if (word == "true") return {};
  if (word == "false") {
    if (operand.presence == Presence::required) {
      reject("{}: {} cannot be left out", operation.name, operand.name);
    }
    return {false};
  }
  if (operand.is_number()) {
    reject("{}: option {} takes true or false; its value comes with each launch", operation.name,
           operand.name);
  }
  try {
    return {true, parse_dtype(text)};
  } catch (const Error& error) {
    reject("{}: option {} takes true, false or a dtype: {}", operation.name, operand.name,
           error.what());
  }
}

// Empty if an optional one is left out, as it is in a call that gives its default.
std::optional<std::int64_t> parse_compiled(const Operation& operation, const Operand& operand,
                                           const std::string& text) {
  const bool is_optional = operand.presence != Presence::required;
  if (is_optional && lowercase(text) == "false") return std::nullopt;
  const auto number = number_in<std::int64_t>(text);
  if (!number) {
    reject("{}: option {} takes a whole number, not {}", operation.name, operand.name, quote(text));
  }
  const BoundOperand bound = bind_number(operation, operand, *number);
  return is_optional && is_default(bound) ? std::nullopt : std::optional(bound.integer);
}

void require_complete(const Operation& operation, const Signature& signature) {
  const auto has = [&](const std::string& operand) {
    return signature[operand_index(operation, operand)].has_value();
  };
  if (!operation.one_of.empty() && std::ranges::count_if(operation.one_of, has) != 1) {
    reject("{}: it needs exactly one of {}", operation.name, alternatives(operation.one_of));
  }
  for (std::size_t i = 0; i < operation.operands.size(); ++i) {
    if (operation.operands[i].role == Role::output && signature[i]) return;
  }
  reject("{}: all of its outputs are left out", operation.name);
}

}  // namespace

std::size_t Operation::compiled_place(std::size_t operand) const {
  return std::ranges::count_if(std::span(operands).first(operand), &Operand::is_compiled);
}

std::optional<std::int64_t> Operation::compiled_number(const Signature& signature,
                                                       std::string_view operand) const {
  const std::size_t index = operand_index(*this, operand);
  if (!signature[index]) return std::nullopt;
  return signature.compiled_numbers.at(compiled_place(index));
}

Binding Operation::bind(const Given& given) const {
  Binding binding(*this, given);
  require_complete(*this, binding.signature());
  if (require_signature_fit != nullptr)
    require_signature_fit(*this, binding.cols(), binding.signature());
  if (validate != nullptr) validate(*this, binding);
  for (int i = 0; i < std::ssize(special_cases); ++i) {
    const auto has_its_value = [&](const BoundOperand& bound) {
      return bound.operand->name == special_cases[i].number && bound.real == special_cases[i].value;
    };
    if (std::ranges::any_of(binding.operands(), has_its_value)) binding.take_special_case(i + 1);
  }
  return binding;
}

Signature Operation::signature(DType dtype,
                               const std::map<std::string, std::string>& options) const {
  Signature result;
  std::array<std::optional<Setting>, max_operands> settings;
  for (const auto& [option, text] : options) {
    const std::size_t index = operand_index(*this, option);
    if (index == 0) reject("{}: {} takes the kernel's dtype, and is not an option", name, option);
    if (operands[index].is_compiled) {
      const auto number = parse_compiled(*this, operands[index], text);
      result.compiled_numbers.at(compiled_place(index)) = number.value_or(0);
      settings[index] = Setting{number.has_value()};
    } else {
      settings[index] = parse_setting(*this, operands[index], text);
    }
  }
  const auto is_chosen = [&](const std::string& operand) {
    return settings[operand_index(*this, operand)].value_or(Setting{false}).is_present;
  };
  if (std::ranges::any_of(one_of, is_chosen) && !is_chosen(one_of.front())) {
    settings[operand_index(*this, one_of.front())] = Setting{false};
  }
  settings[0] = Setting{true, dtype};

  // What follows an 8-bit matrix is not itself meant to have 8 bits.
  const DType usual = dtype <= DType::bf16 ? dtype : DType::f32;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    const Setting setting =
        settings[i].value_or(Setting{operand.presence != Presence::usually_absent});
    if (!setting.is_present) continue;
    const auto inherited =
        operand.needs.empty() ? usual : result[operand_index(*this, operand.needs)];
    if (!inherited) {
      if (settings[i]) reject("{}: {} needs {}", name, operand.name, operand.needs);
      continue;
    }
    const DType chosen = setting.dtype.value_or(operand.dtype.value_or(*inherited));
    require_valid_dtype(*this, operand, chosen);
    result.add(i, chosen);
    if (operand.is_compiled && !options.contains(operand.name)) {
      result.compiled_numbers.at(compiled_place(i)) =
          static_cast<std::int64_t>(operand.default_value);
    }
  }
  require_complete(*this, result);
  return result;
}

std::map<std::string, std::string> Operation::options(const Signature& signature) const {
  std::map<std::string, std::string> result;
  for (std::size_t i = 1; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    if (operand.is_compiled && signature[i]) {
      result[operand.name] = std::to_string(signature.compiled_numbers.at(compiled_place(i)));
      continue;
    }
    if (operand.is_number() && operand.presence == Presence::required) continue;
    const auto dtype = signature[i];
    result[operand.name] = !dtype ? "false" : operand.is_number() ? "true" : name_of(*dtype);
  }
  return result;
}

Program Operation::program(const Signature& signature) const {
  std::vector<Operand> present;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const auto dtype = signature[i];
    if (!dtype) continue;
    Operand& operand = present.emplace_back(with_dtype(*dtype, operands[i]));
    if (operand.is_compiled)
      operand.default_value = static_cast<double>(signature.compiled_numbers.at(compiled_place(i)));
  }
  if (signature.special_case != 0) {
    const auto& [number, value] = special_cases[signature.special_case - 1];
    Operand& operand = *std::ranges::find(present, number, &Operand::name);
    operand.is_compiled = true;
    operand.default_value = value;
  }
  ProgramBuilder builder(name, std::move(present));
  define(builder);
  Program program = std::move(builder).finish();
  if (formula_id.empty()) return program;
  program = rewrite(program);
  program.is_formula = true;
  return program;
}

Operation differentiable(Operation operation, std::vector<Link> links) {
  operation.backward = operation.name + "_backward";
  operation.links = std::move(links);
  for (const Operand& operand : operation.operands) {
    if (operand.is_number() || operand.dtype > DType::bf16) continue;
    operation.gradients[operand.name] = "d" + operand.name;
  }
  return operation;
}

Operand tensor_input(std::string name, Extent extent, std::string summary) {
  return {.name = std::move(name), .extent = extent, .summary = std::move(summary)};
}

Operand tensor_output(std::string name, Extent extent, std::string summary) {
  Operand operand = tensor_input(std::move(name), extent, std::move(summary));
  operand.role = Role::output;
  return operand;
}

Operand row_input(std::string name, std::string summary) {
  return with_dtype(DType::f32, tensor_input(std::move(name), Extent::per_row, std::move(summary)));
}

Operand row_output(std::string name, std::string summary) {
  return with_dtype(DType::f32,
                    tensor_output(std::move(name), Extent::per_row, std::move(summary)));
}

Operand scalar_input(std::string name, double default_value, std::string summary) {
  return {.name = std::move(name),
          .extent = Extent::scalar,
          .dtype = DType::f32,
          .default_value = default_value,
          .summary = std::move(summary)};
}

Operand with_dtype(DType dtype, Operand operand) {
  operand.dtype = dtype;
  return operand;
}

Operand with_range(double least, double most, Operand operand) {
  operand.least = least;
  operand.most = most;
  return operand;
}

Operand optional_number(std::string name, double default_value, std::string summary) {
  return usually_absent(scalar_input(std::move(name), default_value, std::move(summary)));
}

Operand compiled_input(std::string name, double default_value, std::string summary) {
  Operand operand = scalar_input(std::move(name), default_value, std::move(summary));
  operand.is_compiled = true;
  return with_dtype(DType::i64, std::move(operand));
}

Operand switch_input(std::string name, std::string summary) {
  return with_range(
      0, 1, with_dtype(DType::i64, optional_number(std::move(name), 0, std::move(summary))));
}

std::vector<Operand> joined(std::vector<Operand> operands, const std::vector<Operand>& more) {
  operands.insert(operands.end(), more.begin(), more.end());
  return operands;
}

Operand usually_absent(Operand operand) {
  operand.presence = Presence::usually_absent;
  return operand;
}

Operand usually_present(Operand operand) {
  operand.presence = Presence::usually_present;
  return operand;
}

Operand shareable(Operand operand) {
  operand.may_be_shared = true;
  return operand;
}

Operand needing(std::string needs, Operand operand) {
  operand.needs = std::move(needs);
  return operand;
}

}  // namespace rowjit::detail
