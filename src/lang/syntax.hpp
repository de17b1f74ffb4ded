// A formula as it is written. docs/formulas.md describes the language.
#pragma once

#include <bit>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/form.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {

// Far above what people write, and low enough that every kernel compiles in seconds.
constexpr std::size_t max_formula_bytes = 256 << 10;
constexpr std::size_t max_name_length = 64;
constexpr std::size_t max_formula_operands = 32;
constexpr std::size_t max_formula_steps = 500;  // operators and calls
constexpr std::size_t max_formula_reductions = 24;
constexpr std::size_t max_formula_sums = 8;   // over rows
constexpr std::size_t max_formula_draws = 4;  // each has static shared memory of its own
constexpr int max_formula_stages = 8;
constexpr int max_formula_nesting = 64;

// Both count from 1.
struct Place {
  int line = 1;
  int column = 1;
};

// Whoever knows what the text is called turns this into an Error.
struct FormulaFault {
  Place place;
  std::string cause;
};

template <class... Args>
[[noreturn]] void fault_at(Place place, fmt::format_string<Args...> format, Args&&... args) {
  throw FormulaFault{place, formatted(format, std::forward<Args>(args)...)};
}

// What a formula needs of the row length.
struct FitRule {
  enum class Kind { whole, not_negative, positive, at_most_max, power_of_two } kind;
  Size size;
  Place place;
  std::string need;  // in words

  bool holds_at(std::int64_t cols) const {
    if (kind == Kind::whole) return size.is_whole_at(cols);
    if (kind == Kind::power_of_two) return std::has_single_bit<std::uint64_t>(size.at(cols));
    return kind == Kind::at_most_max ? size.at(cols) <= max_cols
                                     : size.at(cols) >= (kind == Kind::positive ? 1 : 0);
  }
};

// One piece of an expression in postfix order. An operator is a call, named by its symbol.
struct Piece {
  enum class Kind { integer, real, name, call, slice, entry } kind;
  Place place;
  std::string name{};  // of an entry, its table
  double number = 0;   // of a slice, its step
  std::size_t arguments = 0;

  // Sizes are known before any value is, and so are not among the arguments.
  std::optional<Size> by{};
  std::optional<Size> size{};  // the last argument of a call that takes one; the start of a slice
  std::optional<Size> stop{};

  std::vector<std::string> keywords{};  // of the last so many arguments
};

struct Declaration {
  Form form{};                 // without its row_axes
  bool rounds_up = false;      // its width is in ceil(), so it does not tell cols
  std::vector<Piece> index{};  // after `at`
};

struct Statement {
  std::optional<Role> role;  // none for a variable
  Place place;
  std::string name;
  std::optional<Declaration> shape{};
  std::optional<DType> dtype{};
  std::optional<double> default_value{};
  std::vector<Piece> value{};  // of an input, what stands in for it; empty if a call must have it
  std::vector<FitRule> rules{};

  bool is_optional() const { return role == Role::input && !value.empty(); }
};

using Syntax = std::vector<Statement>;

// Throws a FormulaFault. Of what names mean, it knows only which are sizes and which are inputs.
Syntax parse_formula(std::string_view text);

// An ASCII letter, digit or underscore.
bool continues_name(char c);

bool is_valid_name(std::string_view name);

}  // namespace rowjit::detail
