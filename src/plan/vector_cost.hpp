#pragma once

#include "rowjit/plan.hpp"
#include "schedule/schedule.hpp"

namespace rowjit::detail {

// What one vector of the first domain comes to, with its share of the others.
struct VectorCost {
  VectorCost() = default;

  // It needs only the plan's vector width and alignment.
  VectorCost(const Schedule& schedule, const Plan& plan);

  int matrices = 0;  // in the first domain
  int bytes = 0;     // of the matrices that are read
  int registers = 0;
  int column_registers = 0;  // for the per-column inputs that go with it
  int sum_bytes = 0;         // of the column sums that go with it
};

// Enough for the states of all of its reductions, joined.
int state_bytes_of(const Schedule& schedule, const Stage& stage);

}  // namespace rowjit::detail
