// How a typed call passes its parameters to the operation of its name.
#pragma once

#include <algorithm>
#include <tuple>

#include "rowjit/calls.hpp"
#include "runtime/kernel_store.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {

// An operation's name, as a template argument.
template <std::size_t size>
struct OperationName {
  constexpr OperationName(const char (&name)[size]) { std::copy_n(name, size, text); }

  char text[size]{};
};

// An Argument that copies nothing.
template <class T>
struct Named {
  Named(std::string_view name, const T& value) : name(name), value(value) {}

  std::string_view name;
  const T& value;
};

// An operation has one caller, which always passes the same names, so they are looked up once.
template <OperationName op, class Options, class... Values>
void run(const Options& options, Named<Values>... arguments) {
  static const Operation& operation = find_operation(op.text);
  static const std::array operands{operand_index(operation, arguments.name)...};

  Given given;
  auto operand = operands.begin();
  (given.set(*operand++, arguments.value), ...);
  given.set_scratch(options.scratch);
  const Runtime& runtime = options.runtime != nullptr ? *options.runtime : default_runtime();
  KernelStore::of(runtime).run(operation, given, options.stream);
}

inline auto named_members(const Quantization& scales) {
  return std::tuple(Named("scale", scales.scale), Named("group_scale", scales.group_scale),
                    Named("static_scale", scales.static_scale), Named("floor", scales.floor),
                    Named("power_of_two", scales.power_of_two));
}

inline std::int64_t k_of(std::string_view op, std::string_view name, const Dims& shape) {
  if (shape.empty()) reject("{}: {} has no axes; its last must have length k", op, name);
  return shape[shape.size() - 1];
}

// Those of a row for which `cos` has no angle.
inline std::int64_t unrotated_columns(std::string_view op, Named<ConstView> input,
                                      const ConstView& cos) {
  const auto columns_of = [op](std::string_view name, const Dims& shape) {
    if (shape.empty()) reject("{}: {} has no axes; it needs at least one", op, name);
    return shape[shape.size() - 1];
  };
  const std::int64_t cols = columns_of(input.name, input.value.shape);
  const std::int64_t pairs = columns_of("cos", cos.shape);
  if (pairs < 1 || pairs > cols / 2) {
    reject("{}: cos has {}, {} has {}; it must have one for each rotated pair", op,
           counted(pairs, "column"), input.name, cols);
  }
  return cols - 2 * pairs;
}

}  // namespace rowjit::detail
