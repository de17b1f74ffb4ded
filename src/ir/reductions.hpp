// The reductions along a row. Each is one entry of reductions.cpp, and is defined for the device in
// templates/rowjit/thread.cuh or reductions.cuh.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "ir/facts.hpp"

namespace rowjit::detail {

struct Estimate;

// Scales the terms of a divergence, so that a whole row of the largest floats has a finite sum.
constexpr double divergence_unit = 0x1p-32;

constexpr std::size_t max_components = 5;

// Shows a whole row of a reduction's operands to its argument, column by column. It may be called
// again.
using RowReader = std::function<void(const std::function<void(Estimate, Estimate)>&)>;

using Components = std::array<Estimate, max_components>;

// No part has a default, so an entry that lacks one does not compile.
struct ReductionInfo {
  // What it takes at each column. Any further arguments are its parameters.
  enum class Takes { value, value_and_column, two_values };

  enum class Gives {
    total,    // a real, which is whole if the terms are
    element,  // one of the reals that it takes
    reals,
    integer,
  };

  // The device's accumulator.
  struct Accumulator {
    template <class... Members>
    constexpr Accumulator(const char* type, int bytes, const char* variable, const char* first,
                          Members... more)
        : type(type), bytes(bytes), variable(variable), components{first, more...} {}

    std::string_view type;
    int bytes;  // of its state
    std::string_view variable;
    std::array<std::string_view, max_components> components;  // what programs read of its state
  };

  // Its second argument is the parameter, if there is one. The estimates carry the error bound.
  using Float64 = NonNull<Components(const RowReader&, const Estimate&)>;

  constexpr ReductionInfo(Name name, Takes takes, Gives gives, Accumulator cuda, int instructions,
                          Float64 float64, Derivative derivative)
      : name(name),
        takes(takes),
        gives(gives),
        cuda(cuda),
        instructions(instructions),
        float64(float64),
        derivative(derivative) {}

  // How many of its arguments vary along the row.
  std::size_t operands() const { return takes == Takes::value ? 1 : 2; }

  Name name;  // a word takes one value, and gives the first component
  Takes takes;
  Gives gives;
  Accumulator cuda;
  int instructions;  // roughly, for each element
  Float64 float64;
  Derivative derivative;
};

std::span<const ReductionInfo> all_reductions();

// Refers to an entry.
class Reduction {
 public:
  constexpr explicit Reduction(const ReductionInfo& info) : info_(&info) {}

  const ReductionInfo* operator->() const { return info_; }
  auto operator<=>(const Reduction&) const = default;

  // Only those that other files name are here.
  static const Reduction sum, integer_sum, max, min, argmax;
  static const Reduction max_sum_exp, moments, entropy, divergence;

 private:
  const ReductionInfo* info_;
};

}  // namespace rowjit::detail
