// Operations that users write. docs/formulas.md describes the language.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace rowjit {

namespace detail {
struct FormulaOperations;
}

#pragma GCC visibility push(default)

// A formula that has been checked. It stays known until the process ends, so its operations outlive
// this handle, and the same text under the same name gives the same operations again.
class Formula {
 public:
  // An error starts with `name`, the line and the column.
  explicit Formula(std::string_view text, std::string_view name = "formula");

  static Formula load(const std::filesystem::path& file);

  // Stands wherever the name of a built-in operation can: in Runtime::run, Request::op, interpret,
  // operation and the rest.
  const std::string& op() const;

  // The same for its gradients. That operation takes the formula's inputs and the gradients of any
  // of its outputs, and gives the gradients of any of its inputs. Throws if it has none.
  const std::string& backward_op() const;

  // The backward's operand for the gradient of an input or an output: "dx" for "x", unless the
  // formula has that name too. Empty for an integer or a boolean.
  std::string gradient_of(std::string_view operand) const;

  const std::string& text() const;

 private:
  const detail::FormulaOperations* operations_;
};

#pragma GCC visibility pop

}  // namespace rowjit
