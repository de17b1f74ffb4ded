#include "codegen/look_ahead.hpp"

#include <algorithm>
#include <set>

#include "codegen/expressions.hpp"
#include "ir/traversal.hpp"

namespace rowjit::detail {
namespace {

// The elements of one row of an operand that its loads reach, from the first to the last.
struct Stretch {
  std::size_t operand;
  std::optional<NodeId> index;
  std::optional<NodeId> guard;
  std::int64_t begin;
  std::int64_t end;
};

// Leaves out what is read at some columns only, or from where only the row's own data can tell.
std::vector<Stretch> stretches_read(const Schedule& schedule) {
  const Program& program = schedule.program;
  std::vector<Stretch> stretches;
  for (const Domain& domain : schedule.domains) {
    for (const NodeId id : domain.reads.matrices) {
      const Node& node = program.nodes[id];
      const auto [operand, part] = node.as<action::Input>();
      const Stretch own{operand, program.index_of(node), program.guard_of(node), part.start,
                        part.start + part.step * ((domain.cols - 1) / part.repeat + 1)};
      if (own.guard && varies_by_column(program.nodes[*own.guard].axes)) continue;
      const auto joins = [&](const Stretch& other) {
        return other.operand == own.operand && other.index == own.index &&
               other.guard == own.guard && other.begin <= own.end && own.begin <= other.end;
      };
      const auto found = std::ranges::find_if(stretches, joins);
      Stretch& joined = found != stretches.end() ? *found : stretches.emplace_back(own);
      joined.begin = std::min(joined.begin, own.begin);
      joined.end = std::max(joined.end, own.end);
    }
  }
  // A row this short shares its lines with its neighbours.
  std::erase_if(stretches, [&](const Stretch& each) {
    return !schedule.is_plain &&
           (each.end - each.begin) * size_of(program.operands[each.operand].dtype.value()) < 64;
  });
  return stretches;
}

// The first rows that need a sample's own weights would all wait for memory, and so would every row
// for its index.
void write_small_prefetches(const Schedule& schedule, const Expressions& later, Lines& out) {
  const Program& program = schedule.program;
  std::set<std::size_t> operands;
  for (const NodeId id : nodes_of<action::Input>(program))
    operands.insert(program.nodes[id].as<action::Input>().operand);
  for (const std::size_t index : operands) {
    const Operand& operand = program.operands[index];
    if (!names_axes(operand) || is_table(operand) || operand.form->axes.empty()) continue;
    if (operand.extent == Extent::per_row) out.add("row.prefetch({});", later.parameter(index));
    if (operand.extent == Extent::per_column && schedule.column_sums.empty())
      out.add("row.prefetch<{}>({});", schedule.row_length(index), later.parameter(index));
  }
}

}  // namespace

void write_look_ahead(const Schedule& schedule, const KernelPlan& plan, Lines& out) {
  const Program& program = schedule.program;
  std::vector<Stretch> stretches = stretches_read(schedule);
  stretches.resize(std::min<std::size_t>(stretches.size(), plan.prefetched_inputs));
  if (stretches.empty()) return;
  out.open("row.look_ahead(rows, {}, [&](Row<Plan> row) {{",
           schedule.column_sums.empty() ? std::to_string(plan.prefetch_distance) : "sums.seats");
  Expressions later(schedule, plan, out);
  if (program.skip && plan.skips_rows) out.add("if ({}) return;", later.row_value(*program.skip));
  if (program.reach) out.add("row.read_until({});", later.row_value(*program.reach));
  for (const auto& [operand, index, guard, begin, end] : stretches) {
    if (schedule.is_plain) {
      out.add("row.prefetch({});", later.parameter(operand));
      continue;
    }
    const std::string condition = guard ? formatted("if ({}) ", later.row_value(*guard)) : "";
    out.add("{}row.prefetch<{}>({}{});", condition, end - begin, later.whole_row(operand, index),
            begin > 0 ? formatted(".from({})", begin) : "");
  }
  write_small_prefetches(schedule, later, out);
  out.close("}});");
}

}  // namespace rowjit::detail
