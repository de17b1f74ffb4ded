#include "codegen/strips.hpp"

#include "codegen/expressions.hpp"

namespace rowjit::detail {

void write_strips(const Schedule& schedule, const KernelPlan& plan, Lines& out) {
  if (!plan.sums_in_strips) return;
  const Program& program = schedule.program;
  const std::vector<Output> outputs = program.outputs_with(Extent::per_column);
  Expressions expressions(schedule, plan, out);
  out.open("if (ptx::block_index() >= strips.first_block) {{");
  out.add("const Strip<Plan, {}> strip(rows, strips);", strip_width(plan));
  std::vector<std::string> sums;
  std::vector<NodeId> terms;
  for (const Output& output : outputs) {
    sums.push_back(expressions.names().claim(expressions.parameter(output.operand) + "_sum"));
    terms.push_back(program.nodes[output.value].arguments[0]);
    out.add("Vec<float, {}> {}{{}};", strip_width(plan), sums.back());
  }
  out.open("strip.for_each_row({}, [&](Row<Plan> row, auto at) {{", expressions.parameter(0));
  const Pass pass(program, terms);
  expressions.declare_invariants(pass);
  const std::vector<std::string> values = expressions.results_of(pass);
  for (std::size_t i = 0; i < sums.size(); ++i) out.add("{0} = {0} + ({1});", sums[i], values[i]);
  out.close("}});");
  for (std::size_t i = 0; i < sums.size(); ++i)
    out.add("strip.store({}, {});", expressions.parameter(outputs[i].operand), sums[i]);
  out.add("return;");
  out.close("}}");
}

}  // namespace rowjit::detail
