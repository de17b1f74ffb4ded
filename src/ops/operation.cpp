#include "ops/operation.hpp"

#include <utility>

#include "support/errors.hpp"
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

}  // namespace

Binding Operation::bind(const Given& given) const {
  Binding binding(*this, given);
  if (validate != nullptr) validate(*this, binding);
  return binding;
}

Signature Operation::signature(DType dtype,
                               const std::map<std::string, std::string>& options) const {
  std::array<std::optional<Setting>, max_operands> settings;
  for (const auto& [option, text] : options) {
    const std::size_t index = operand_index(*this, option);
    if (index == 0) reject("{}: {} takes the kernel's dtype, and is not an option", name, option);
    settings[index] = parse_setting(*this, operands[index], text);
  }

  Signature result;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    const Setting setting =
        settings[i].value_or(Setting{operand.presence != Presence::usually_absent});
    if (!setting.is_present) continue;
    const auto inherited =
        operand.needs.empty() ? dtype : result[operand_index(*this, operand.needs)];
    if (!inherited) {
      if (settings[i]) reject("{}: {} needs {}", name, operand.name, operand.needs);
      continue;
    }
    const DType chosen = setting.dtype.value_or(operand.dtype.value_or(*inherited));
    require_valid_dtype(*this, operand, chosen);
    // Throws for a number that is no dtype, which would spill into another operand's field.
    size_of(chosen);
    result.add(i, chosen);
  }
  return result;
}

Program Operation::program(const Signature& signature) const {
  std::vector<Operand> present;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (const auto dtype = signature[i]) present.push_back(with_dtype(*dtype, operands[i]));
  }
  ProgramBuilder builder(name, std::move(present));
  define(builder);
  return std::move(builder).finish();
}

Operand tensor_input(std::string name, Extent extent, std::string summary) {
  return {.name = std::move(name), .extent = extent, .summary = std::move(summary)};
}

Operand tensor_output(std::string name, Extent extent, std::string summary) {
  Operand operand = tensor_input(std::move(name), extent, std::move(summary));
  operand.role = Role::output;
  return operand;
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

Operand switch_input(std::string name, std::string summary) {
  return with_range(
      0, 1, with_dtype(DType::i64, optional_number(std::move(name), 0, std::move(summary))));
}

Operand usually_absent(Operand operand) {
  operand.presence = Presence::usually_absent;
  return operand;
}

Operand usually_present(Operand operand) {
  operand.presence = Presence::usually_present;
  return operand;
}

Operand needing(std::string needs, Operand operand) {
  operand.needs = std::move(needs);
  return operand;
}

}  // namespace rowjit::detail
