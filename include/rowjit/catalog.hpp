// Operations, described for programs that handle any of them.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rowjit/view.hpp"

namespace rowjit {

namespace detail {
struct Form;
}

#pragma GCC visibility push(default)

enum class Role { input, output };

// What a value varies with.
enum class Extent {
  scalar,
  per_row,
  per_column,
  matrix,
  per_group,   // each row has one for every `group_columns` columns, and for any that remain
  per_winner,  // each row has k
};

constexpr std::int64_t group_columns = 128;

// A call has the optional tensors that it passes, and the optional numbers that differ from their
// defaults. A Request has them as its options say, or else as is usual.
enum class Presence { required, usually_present, usually_absent };

struct Operand {
  std::string name{};
  Role role = Role::input;
  Extent extent = Extent::matrix;
  Presence presence = Presence::required;
  std::string needs{};           // an optional operand without which this one makes no sense
  std::optional<DType> dtype{};  // by default; if unset, that of `needs` or else of the first
  double default_value = 0;      // of a number that a call leaves out; NaN if it must not
  std::string summary{};
  double least = -std::numeric_limits<double>::infinity();  // of a number
  double most = std::numeric_limits<double>::infinity();

  // Those that a tensor may have. If empty: i32 and i64 if its default is one of them, and
  // otherwise f32, f16 and bf16.
  std::vector<DType> dtypes{};
  bool may_be_shared = false;     // rows may share this input, which then broadcasts
  bool is_compiled = false;       // a kernel serves one value of this number, which a Request gives
  bool may_be_nonfinite = false;  // this number may be an infinity or NaN

  // Set where `extent` is only the nearest kind, as with named axes or a width other than cols.
  // Then `shape` is as declared, such as "[tokens, heads, cols / 2]".
  std::string shape{};
  std::shared_ptr<const detail::Form> form{};

  // Any other operand is a tensor. A scalar output is one with no axes.
  bool is_number() const { return extent == Extent::scalar && role == Role::input; }

  // A number that is 0 or 1.
  bool is_switch() const { return dtype == DType::i64 && least == 0 && most == 1; }
};

struct OperationInfo {
  std::string name{};
  std::string summary{};
  std::vector<Operand> operands{};  // the first is a matrix, and gives the call its shape
};

// The built-in ones.
std::vector<OperationInfo> operations();

// Throws if there is no such operation.
OperationInfo operation(std::string_view name);

#pragma GCC visibility pop

}  // namespace rowjit
