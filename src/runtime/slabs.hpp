// Cuts the rows of a launch into slabs, and lays out their panels in shared memory. That follows
// from the call's strides, so one kernel serves them all.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "call/binding.hpp"
#include "plan/slab_planner.hpp"
#include "runtime/parameters.hpp"

namespace rowjit::detail {

// The twin of PanelShape in templates/rowjit/panel.cuh.
struct PanelParameter {
  std::uint32_t offset;
  std::uint32_t outer_pitch;
  std::uint32_t middle_pitch;
  std::uint32_t joined_axes;
  std::uint32_t lines_are_outer;
  std::uint32_t lanes_log2;
};

// The twin of Slabs in templates/rowjit/slab.cuh.
struct SlabsParameter {
  std::uint32_t count;
  std::uint32_t outer_size;
  std::uint32_t outer;
  DivisorParameter inner;
  DivisorParameter along_inner;
  std::array<PanelParameter, max_panels> panels;
};

// Gives the bytes of shared memory that the panels take.
std::uint32_t cut_into_slabs(const Binding& binding, const KernelPlan& plan,
                             const RowsParameter& rows, std::span<const TableParameter> tensors,
                             SlabsParameter& slabs);

}  // namespace rowjit::detail
