#include "codegen/draws.hpp"

#include <array>

#include "ir/sampling.hpp"
#include "plan/shared_memory.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

constexpr std::array<std::pair<action::Draw::Argument, std::string_view>, 4> all_filters{
    {{action::Draw::temperature, "temperature"},
     {action::Draw::top_k, "top_k"},
     {action::Draw::top_p, "top_p"},
     {action::Draw::min_p, "min_p"}}};

// Only those that are set.
std::string filters_of(const Program& program, const Node& draw, Expressions& expressions) {
  std::vector<std::string> members;
  for (const auto& [argument, name] : all_filters) {
    if (may_set(program, draw, argument))
      members.push_back(
          formatted(".{} = {}", name, expressions.row_value(draw.arguments[argument])));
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
    arguments += formatted(", Random{{{}, {}{}}}", seed,
                           expressions.row_value(node.arguments[action::Draw::offset]),
                           node.as<action::Draw>().is_apart ? ", true" : "");
  }
  out.open("const auto {} = {}<{}>({}, {}, [&](auto at) {{", expressions.names().variable(id),
           is_random ? "draw" : "last_kept", bytes_before_draws(schedule, plan),
           row_name(schedule, *schedule.domain_of(pass)), arguments);
  passes.write_return(pass);
}

}  // namespace rowjit::detail
