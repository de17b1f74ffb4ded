#include "codegen/kept.hpp"

#include "plan/shared_memory.hpp"
#include "plan/sieve.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

struct KeptWriter {
  const Schedule& schedule;
  const KernelPlan& plan;
  NodeId id;
  Expressions& expressions;
  Passes& passes;
  Lines& out;

  const Node& node = schedule.program.nodes[id];
  const Pass& pass = schedule.inner_passes.at(id);
  const std::string name = expressions.names().variable(id);
  const std::int64_t width = schedule.width_of(pass.results.front());
  const std::int64_t offset = column_sum_bytes(schedule, plan) + kept_bytes(schedule, plan, id);

  std::string row() const { return row_name(schedule, *schedule.domain_of(pass)); }

  void write_scatter() const {
    out.open("const Scattered<Plan, {}, {}> {}(row, [&](auto at, auto take) {{", width, offset,
             name);
    passes.write_body(pass, {}, [&](auto value) { out.add("take({}, {});", value[0], value[1]); });
  }

  void write_groups() const {
    const Reduction reduction = node.reduction();
    const std::string parameters = expressions.parameters_of(id);
    out.add("const Kept<Plan, {}::State, {}, {}> {};", reduction->cuda.type,
            kept_states(schedule, plan, id), offset, name + "{}");
    out.open("reduce_groups<{}>({}, {}, {}{}, [&](auto& group, auto at) {{",
             node.as<action::Reduce>().by->number(), row(), name, reduction->cuda.type,
             parameters.empty() ? "{}" : parameters);
    passes.write_body(pass, {}, [&](auto value) {
      out.add("group.add({});", join({value, value + reduction->operands()}, ", "));
    });
  }

  void write_transform() const {
    if (plan.cluster > 1) {
      out.add("ClusterHadamard<Plan, {}> {};", offset, name);
    } else {
      out.add("Hadamard<{}, {}, {}> {};", plan_name(schedule, *schedule.domain_of(pass)),
              node.as<action::Hadamard>().by->number(), offset, name);
    }
    passes.write_sweep(pass, {}, [&](auto value) { out.add("{}.put(at, {});", name, *value); });
    out.add("{}.transform();", name);
  }

  void write_top() const {
    const auto& [k, smallest, by, is_sorted] = node.as<action::Top>();
    const bool is_shared = !stays_in_registers(schedule, plan, id);
    if (is_shared)
      out.add("const Kept<Plan, Winner<{}>, {}, {}> {}{{}};", smallest, schedule.width_of(id),
              offset, name);
    if (!plan.selects_together(node)) {
      out.open("top_of_groups<{}, {}, {}>({}, {}, [&](auto at) {{", k, smallest,
               by ? by->number() : width, row(), name);
      return passes.write_return(pass);
    }
    if (plan.sieves()) return write_sieve();
    const std::string own = is_shared ? expressions.names().claim(name + "_own") : name;
    passes.write_tiles(pass, {}, [&](const std::string& tile, const Tiles& tiles) {
      out.open("const auto {} = top_within_warp<{}, {}>({}, [&](auto at) {{", own,
               node.as<action::Top>().k, node.as<action::Top>().smallest, tile);
      passes.write_return(pass, tiles);
    });
    if (is_shared) out.add("share_winners({}, {});", name, own);
  }

  void write_sieve() const {
    const auto& top = node.as<action::Top>();
    const Meshes meshes = meshes_for(schedule, plan, id);
    const std::string sieve = expressions.names().claim("sieve");
    out.open("auto {} = open_sieve<{}, {}, Meshes<{}, {}, {}>>({}, [&](auto at) {{", sieve, top.k,
             top.smallest, meshes.first_group, meshes.fan_out, kept_bytes(schedule, plan), row());
    passes.write_return(pass);
    out.add("if (!{}.weigh_row({})) return;", sieve, plan.is_spread ? "steps" : "");
    out.add("{}.select<{}>({});", sieve, top.is_sorted, name);
  }
};

}  // namespace

void write_kept(const Schedule& schedule, const KernelPlan& plan, NodeId id,
                Expressions& expressions, Passes& passes, Lines& out) {
  const KeptWriter writer{schedule, plan, id, expressions, passes, out};
  const Node& node = writer.node;
  out.heading(node.is<action::Top>()        ? "Select"
              : node.is<action::Scatter>()  ? "Scatter"
              : node.is<action::Hadamard>() ? "Transform"
                                            : "Reduce each group");
  expressions.declare_invariants(writer.pass);
  if (node.is<action::Top>()) return writer.write_top();
  if (node.is<action::Hadamard>()) return writer.write_transform();
  node.is<action::Scatter>() ? writer.write_scatter() : writer.write_groups();
}

}  // namespace rowjit::detail
