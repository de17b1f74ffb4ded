// An operation is a list of operands and a short program over them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "program/binding.hpp"
#include "program/builder.hpp"

namespace rowjit::detail {

struct Operation : OperationInfo {
  std::function<void(ProgramBuilder&)> define;

  // Throws for arguments that are wrong only together, whatever their addresses. May be null.
  void (*validate)(const Operation&, const Binding&) = nullptr;

  Binding bind(const Given& given) const;
  Binding bind(Arguments arguments) const { return bind(Given(*this, arguments)); }

  // The operands and dtypes that a Request's dtype and options stand for.
  Signature signature(DType dtype, const std::map<std::string, std::string>& options) const;

  Program program(const Signature& signature) const;
};

// The families.
std::vector<Operation> softmax_operations();
std::vector<Operation> reduce_operations();
std::vector<Operation> norm_operations();
std::vector<Operation> norm_backward_operations();
std::vector<Operation> loss_operations();

const std::vector<Operation>& built_in_operations();

// Throws if there is none.
const Operation& find_operation(std::string_view name);

// Shorthand for the lists of operands.
Operand tensor_input(std::string name, Extent extent, std::string summary);
Operand tensor_output(std::string name, Extent extent, std::string summary);
Operand scalar_input(std::string name, double default_value, std::string summary);
Operand with_range(double least, double most, Operand operand);

// A number that is compiled out while it has its default value.
Operand optional_number(std::string name, double default_value, std::string summary);

// An optional number that is 0 or 1.
Operand switch_input(std::string name, std::string summary);

Operand usually_absent(Operand operand);
Operand usually_present(Operand operand);
Operand with_dtype(DType dtype, Operand operand);
Operand needing(std::string needs, Operand operand);

}  // namespace rowjit::detail
