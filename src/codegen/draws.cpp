#include "codegen/draws.hpp"

#include <algorithm>
#include <array>

#include "plan/shared_memory.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

struct Filter {
  action::Draw::Argument argument;
  std::string_view name;
  double when_off;
};

constexpr std::array<Filter, 4> all_filters{{{action::Draw::temperature, "temperature", 1},
                                             {action::Draw::top_k, "top_k", 0},
                                             {action::Draw::top_p, "top_p", 1},
                                             {action::Draw::min_p, "min_p", 0}}};

// Only those that are set.
std::string filters_of(const Program& program, const Node& draw, Expressions& expressions) {
  std::vector<std::string> members;
  for (const auto& [argument, name, when_off] : all_filters) {
    const NodeId id = draw.arguments[argument];
    const auto* constant = std::get_if<action::Constant>(&program.nodes[id].action);
    if (constant == nullptr || constant->value != when_off)
      members.push_back(formatted(".{} = {}", name, expressions.row_value(id)));
  }
  if (draw.as<action::Draw>().is_joint) members.emplace_back(".is_joint = true");
  return join(members, ", ");
}

}  // namespace

void write_draw(const Schedule& schedule, const KernelPlan& plan, NodeId id,
                Expressions& expressions, Passes& passes, Lines& out) {
  const Node& node = schedule.program.nodes[id];
  const Pass& pass = schedule.inner_passes.at(id);
  const bool is_random = node.as<action::Draw>().is_random;
  out.heading(is_random ? "Draw" : "Filter");
  expressions.declare_invariants(pass);
  const std::string members = filters_of(schedule.program, node, expressions);
  std::string arguments = expressions.names().claim("filters");
  out.add("const Filters {}{{{}}};", arguments, members);
  if (is_random) {
    const std::string seed = expressions.row_value(node.arguments[action::Draw::seed]);
    arguments += formatted(", Random{{{}, {}}}", seed,
                           expressions.row_value(node.arguments[action::Draw::offset]));
  }
  out.open("const auto {} = {}<{}, {}>({}, {}, [&](auto at) {{", expressions.names().variable(id),
           is_random ? "draw" : "last_kept",
           std::ranges::find(schedule.draws, id) - schedule.draws.begin(),
           bytes_before_spans(schedule, plan), row_name(schedule, *schedule.domain_of(pass)),
           arguments);
  passes.write_return(pass);
}

}  // namespace rowjit::detail
