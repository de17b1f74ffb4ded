#pragma once

#include "program/program.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {

// What one vector of every matrix input comes to.
struct VectorCost {
  VectorCost() = default;
  VectorCost(const Program& program, int width)
      : sum_bytes(program.sum_counts().columns * width * 4) {
    for (const Operand& operand : program.operands) {
      if (operand.role != Role::input || !varies_by_column(operand.extent)) continue;
      const int own_bytes = width * static_cast<int>(size_of(operand.dtype.value()));
      const int own_registers = static_cast<int>(divide_up(own_bytes, 4));
      if (operand.extent == Extent::matrix) {
        ++matrices;
        bytes += own_bytes;
        registers += own_registers;
      } else {
        column_registers += own_registers;
      }
    }
  }

  int matrices = 0;
  int bytes = 0;
  int registers = 0;
  int column_registers = 0;  // for the per-column inputs that go with it
  int sum_bytes = 0;         // of the column sums that go with it
};

}  // namespace rowjit::detail
