#include "plan/vector_cost.hpp"

#include <algorithm>

#include "plan/domains.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {

VectorCost::VectorCost(const Schedule& schedule, const Plan& plan) {
  const Program& program = schedule.program;
  const Domain& first = schedule.domains.front();
  for (const Domain& domain : schedule.domains) {
    const int width = vector_width_in(schedule, domain, plan);
    const auto bytes_of = [&](const action::Input& input) {
      const std::int64_t elements = input.part.repeat > 1 ? 1 : width * input.part.step;
      return elements * static_cast<int>(size_of(program.operands[input.operand].dtype.value()));
    };
    std::vector<action::Input> read;
    for (const NodeId id : domain.reads.matrices)
      read.push_back(program.nodes[id].as<action::Input>());
    // A program that reads none is planned as if it read the first.
    if (read.empty() && &domain == &first) read = {{0}};

    std::int64_t own_bytes = 0;
    std::int64_t own_registers = read.empty() ? 1 : 0;
    std::int64_t own_column_registers = 0;
    for (const action::Input& input : read) {
      own_bytes += bytes_of(input);
      own_registers += divide_up(bytes_of(input), 4);
    }
    for (const NodeId id : domain.reads.per_column) {
      own_column_registers += divide_up(bytes_of(program.nodes[id].as<action::Input>()), 4);
    }
    const auto share_of = [&](std::int64_t own) {
      const std::int64_t vectors = vectors_in(schedule, first, plan);
      return static_cast<int>((own * vectors_in(schedule, domain, plan) + vectors / 2) / vectors);
    };
    if (&domain == &first) matrices = static_cast<int>(read.size());
    bytes += share_of(own_bytes);
    registers += share_of(own_registers);
    column_registers += share_of(own_column_registers);
    sum_bytes += share_of(std::int64_t{domain.column_sums(program)} * width * 4);
  }
  if (!schedule.column_sums.empty()) sum_bytes = std::max(sum_bytes, 1);
}

int state_bytes_of(const Schedule& schedule, const Stage& stage) {
  int bytes = 0;
  for (const NodeId id : stage.reductions) {
    const int own = schedule.program.nodes[id].reduction()->cuda.bytes;
    // Some states are aligned to 8 bytes.
    bytes += stage.reductions.size() > 1 ? (own + 7) / 8 * 8 : own;
  }
  return bytes;
}

}  // namespace rowjit::detail
