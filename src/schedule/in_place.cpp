#include "schedule/in_place.hpp"

#include <algorithm>

namespace rowjit::detail {

std::set<std::pair<std::size_t, std::size_t>> in_place_hazards(const Schedule& schedule) {
  const Program& program = schedule.program;
  const std::vector<Output> outputs = program.outputs_with(Extent::matrix);
  std::set<std::pair<std::size_t, std::size_t>> hazards;
  const auto note = [&](const Node& input, const std::vector<Output>& stored_with_it) {
    const auto& read = input.as<action::Input>();
    for (const Output& output : outputs) {
      const auto is_at_same_place = [&](const Output& each) {
        return each.operand == output.operand && each.part == read.part && read.part.repeat == 1 &&
               !each.columns;
      };
      if (std::ranges::none_of(stored_with_it, is_at_same_place))
        hazards.insert({output.operand, read.operand});
    }
  };

  std::vector<NodeId> picks = schedule.picks.back();
  const auto look_through = [&](const Pass& pass, const std::vector<Output>& stored_with_it) {
    for (const NodeId id : pass.body) {
      const Node& node = program.nodes[id];
      if (node.is<action::Input>()) note(node, stored_with_it);
      if (node.is<action::Pick>() && std::ranges::count(picks, id) == 0) picks.push_back(id);
    }
  };
  for (const auto* sweeps : {&schedule.epilogue, &schedule.scattered}) {
    for (const Sweep& sweep : *sweeps) {
      look_through(sweep.pass, sweep.outputs);
      for (const NodeId group : sweep.pass.groups)
        look_through(schedule.inner_passes.at(group), sweep.outputs);
    }
  }
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows by the picks within picks.
  for (std::size_t i = 0; i < picks.size(); ++i)
    look_through(schedule.inner_passes.at(picks[i]), {});
  return hazards;
}

}  // namespace rowjit::detail
