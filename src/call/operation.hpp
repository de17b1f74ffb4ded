// An operation is a list of operands and a short program over them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "call/binding.hpp"
#include "ir/values.hpp"

namespace rowjit::detail {

struct FormulaOperations;
struct RecordedCall;

// A backward's operands go by the forward's names: x is its x, and dy the gradient of its y. So a
// call saves whatever its backward names. A link states an exception.
struct Link {
  using Condition = bool (*)(const RecordedCall&);

  std::string operand;  // of the backward
  std::string source;   // the operand or gradient that it is, if the call has that; empty for none
  Condition applies = nullptr;  // null for always
};

struct Operation : OperationInfo {
  std::function<void(ProgramBuilder&)> define;

  // Throws for arguments that are wrong only together, whatever their addresses. May be null.
  void (*validate)(const Operation&, const Binding&) = nullptr;

  // Optional operands of which a call has exactly one. A request that names none has the first.
  std::vector<std::string> one_of{};

  // Values of a number that have a program of their own, because handling them in the usual one
  // would slow it. Calls find these kernels by themselves, and no Request names them.
  struct SpecialCase {
    std::string number;
    float value;
  };
  std::vector<SpecialCase> special_cases{};

  // An output that is just a sum of inputs. It has a dtype that holds either, and where no other
  // output has a gradient, its own is theirs.
  struct Sum {
    std::string output;
    std::vector<std::string> terms;
  };
  Sum sum{};

  // An operand with which each row's results depend on the other rows; the first, if they always
  // do.
  std::string averaging{};

  bool rows_are_heads = false;  // so that more of them count as few

  std::string backward{};  // the id of the operation that gives its gradients, if there is one
  std::string lack_of_backward = "none is defined";
  std::map<std::string, std::string, std::less<>> gradients{};  // their names, by their operands'
  std::vector<Link> links{};

  // Formulas can share a name, so they go by this. Empty for a built-in operation.
  std::string formula_id{};
  const FormulaOperations* formula = nullptr;

  // Throws for a row length that its parts and groups do not fit. May be empty.
  std::function<void(std::int64_t)> require_fit{};

  // Throws for a first compiled number that does not fit the row length, before any tensor's width
  // is worked out from it. An absent one is 0. May be null.
  void (*require_number_fit)(const Operation&, std::int64_t cols, std::int64_t number) = nullptr;

  // Throws if the operands of a call or a request do not suit each other or the row length. May be
  // null.
  void (*require_signature_fit)(const Operation&, std::int64_t cols, const Signature&) = nullptr;

  void require_cols(std::int64_t cols) const {
    require_valid_cols(name, cols);
    if (require_fit) require_fit(cols);
  }

  const std::string& id() const { return formula_id.empty() ? name : formula_id; }

  bool has(const Signature& signature, std::string_view operand) const {
    return signature[operand_index(*this, operand)].has_value();
  }

  // Where in a Signature's `compiled_numbers` that of an operand is.
  std::size_t compiled_place(std::size_t operand) const;

  // Empty if it is absent.
  std::optional<std::int64_t> compiled_number(const Signature& signature,
                                              std::string_view operand) const;

  Binding bind(const Given& given) const;
  Binding bind(Arguments arguments) const { return bind(Given(*this, arguments)); }

  // The operands and dtypes that a Request's dtype and options stand for.
  Signature signature(DType dtype, const std::map<std::string, std::string>& options) const;

  // The other way round. It names every operand that can be named.
  std::map<std::string, std::string> options(const Signature& signature) const;

  Program program(const Signature& signature) const;
};

// Makes the operation called NAME_backward its backward.
Operation differentiable(Operation operation, std::vector<Link> links = {});

// Shorthand for the lists of operands.
Operand tensor_input(std::string name, Extent extent, std::string summary);
Operand tensor_output(std::string name, Extent extent, std::string summary);
Operand scalar_input(std::string name, double default_value, std::string summary);
Operand with_range(double least, double most, Operand operand);

// One f32 for each row.
Operand row_input(std::string name, std::string summary);
Operand row_output(std::string name, std::string summary);

// A number that is compiled out while it has its default value.
Operand optional_number(std::string name, double default_value, std::string summary);

// A whole number of which a kernel serves one value. With `usually_absent` it is optional.
Operand compiled_input(std::string name, double default_value, std::string summary);

// An optional number that is 0 or 1.
Operand switch_input(std::string name, std::string summary);

std::vector<Operand> joined(std::vector<Operand> operands, const std::vector<Operand>& more);

Operand usually_absent(Operand operand);
Operand usually_present(Operand operand);
Operand with_dtype(DType dtype, Operand operand);
Operand shareable(Operand operand);
Operand needing(std::string needs, Operand operand);

}  // namespace rowjit::detail
