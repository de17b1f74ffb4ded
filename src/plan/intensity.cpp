#include "plan/intensity.hpp"

namespace rowjit::detail {
namespace {

// Anything that is no call unpacks or rounds.
int instructions_of(const Schedule& schedule, NodeId id) {
  const Node& node = schedule.program.nodes[id];
  if (node.is<action::Apply>()) return node.function()->instructions;
  int instructions = node.is<action::Phase>() ? 0 : 1;
  if (node.is<action::Pick>()) {
    for (const NodeId each : schedule.inner_passes.at(id).body)
      instructions += instructions_of(schedule, each);
  }
  return instructions;
}

int instructions_in(const Schedule& schedule, const Domain& domain) {
  int instructions = 0;
  for (const NodeId id : domain.nodes) instructions += instructions_of(schedule, id);
  for (const Stage& stage : schedule.stages) {
    for (const Sweep& sweep : stage.sweeps) {
      if (schedule.domain_of(sweep.pass) != &domain) continue;
      for (const NodeId id : sweep.reductions)
        instructions += schedule.program.nodes[id].reduction()->instructions;
    }
  }
  return instructions;
}

}  // namespace

int instructions_per_column(const Schedule& schedule) {
  int instructions = 0;
  for (const Domain& domain : schedule.domains) instructions += instructions_in(schedule, domain);
  return instructions;
}

bool is_long_winded(const Schedule& schedule) { return instructions_per_column(schedule) >= 29; }

bool is_very_long_winded(const Schedule& schedule) {
  return instructions_per_column(schedule) >= 48;
}

double instructions_per_byte(const Schedule& schedule) {
  const std::vector<Operand>& operands = schedule.program.operands;
  double bytes = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (i > 0 && operands[i].extent != Extent::matrix) continue;
    bytes += static_cast<double>(size_of(operands[i].dtype.value()) * schedule.row_length(i));
  }
  std::int64_t instructions = 0;
  for (const Domain& domain : schedule.domains)
    instructions += instructions_in(schedule, domain) * domain.cols;
  return static_cast<double>(instructions) / bytes;
}

}  // namespace rowjit::detail
