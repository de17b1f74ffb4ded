// KERNEL as the user typed it, on the command line or in a manifest.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "rowjit/request.hpp"

namespace rowjit::detail {

using Number = std::variant<double, std::int64_t>;
using AxisSizes = std::map<std::string, std::int64_t>;

// A request, and the values that --set gave to scalar operands. Those are arguments of a launch.
struct KernelChoice {
  Request request;
  std::map<std::string, Number> scalars{};
  std::string
      origin{};      // its place in a manifest, such as "kernels.json: kernels[2]", if it has one
  AxisSizes axes{};  // of the tensors that it is timed on

  // An optional number also sets its option. It may be given as true or false: a switch then
  // becomes 1 or 0, and any other is compiled in or out but has no value yet. One that a kernel
  // serves a single value of is an option and an argument alike.
  void set_number(const Operand& operand, const std::string& text);

  // Throws if a number that is compiled in has no value.
  void append_scalars(std::vector<Argument>& arguments) const;

  // The options and numbers, as --set takes them. Empty if there are none.
  std::string variant() const;
};

// An empty member was not given.
struct KernelOptions {
  std::string op{};  // a built-in name or a .row file; with `formula`, what to call that
  std::vector<std::string> cols{};
  std::vector<std::string> dtypes{};
  std::vector<std::string> settings{};  // NAME=VALUE
  std::vector<std::string> pins{};      // NAME=VALUE
  std::vector<std::string> axes{};      // NAME=SIZE
  std::string rows{};
  std::string cluster{};
  std::string alignment{};
  std::string arch{};
  std::string formula{};  // its text
  bool backward = false;
  bool batch_invariant = false;
  std::vector<std::string> strided{};

  // What a Request calls the operation.
  std::string operation_id() const;

  // All but the row length and the dtype.
  KernelChoice base() const;

  // Every row length with every dtype.
  std::vector<KernelChoice> all() const;
  std::size_t count() const { return cols.size() * dtypes.size(); }

  // Throws if a list names more than one.
  KernelChoice one() const;

  bool operator==(const KernelOptions&) const = default;
};

// As much of the end of its range as calls run one kernel for.
Request last_range_of(Request request);

bool is_formula_file(std::string_view op);
bool is_number(std::string_view text);

// These throw, naming `what`.
std::int64_t parse_integer(std::string_view what, std::string_view text);
Number parse_number(std::string_view what, std::string_view text);
std::pair<std::string, std::string> split_assignment(std::string_view what, std::string_view text);

const Operand& operand_named(const OperationInfo& info, std::string_view name);

}  // namespace rowjit::detail
