// When a call runs a kernel's companion, and in which launches.
#pragma once

#include <cstdint>

#include "runtime/parameters.hpp"
#include "runtime/spec.hpp"

namespace rowjit::detail {

bool has_huge_rows(const Binding& binding);

bool companion_serves(const Blueprint& blueprint, const Binding& binding);

// The twin of Strips in templates/rowjit/strips.cuh.
struct StripsParameter {
  std::uint32_t first_block;
  DivisorParameter lanes;
  std::uint32_t teams;
};

// Gives how many blocks they take.
std::uint32_t cut_into_strips(const Binding& binding, const KernelPlan& plan,
                              StripsParameter& strips);

// The twin of Steps in templates/rowjit/spread.cuh.
struct StepsParameter {
  std::byte* states;
  std::uint32_t state_words;
  std::uint32_t stages;
  std::uint32_t parts;
  std::uint32_t step;
  std::uint32_t last_step;
};

// For a launch whose rows take so many blocks, before they are cut into parts.
StepsParameter steps_for(const Blueprint& blueprint, const Binding& binding, std::uint32_t blocks);
std::uint32_t parts_in(const StepsParameter& steps, const KernelPlan& plan, std::uint32_t blocks);

}  // namespace rowjit::detail
