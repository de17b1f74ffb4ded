#include "codegen/generator.hpp"

#include <algorithm>

#include "codegen/expressions.hpp"
#include "codegen/row_kernel.hpp"
#include "codegen/strips.hpp"
#include "ir/traversal.hpp"
#include "plan/domains.hpp"
#include "plan/shared_memory.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

std::string describe(const Program& program, const KernelPlan& plan, std::int64_t cols) {
  std::vector<std::string> parts;
  for (const Operand& operand : program.operands) {
    if (!operand.is_number()) {
      parts.push_back(
          formatted("{} {}{}", operand.name, name_of(operand.dtype.value()),
                    plan.strided.has(&operand - program.operands.data()) ? " strided" : ""));
    } else if (operand.is_compiled) {
      parts.push_back(formatted("{} {}", operand.name, operand.default_value));
    } else if (operand.presence != Presence::required) {
      parts.push_back(operand.name);
    }
  }
  return formatted("{} of {}{}: {}", program.name,
                   plan.least_cols != 0 ? formatted("{} to ", plan.least_cols) : "",
                   counted(cols, "column"), join(parts, ", "));
}

std::string describe_sharing(const KernelPlan& plan) {
  const std::string threads = counted(plan.threads_per_row, "thread");
  if (plan.in_slabs()) {
    return formatted(
        "A {} takes a slab of up to {} rows through shared memory, with {} for each{}.",
        plan.cluster > 1 ? formatted("cluster of {}", plan.cluster) : "block",
        plan.rows_per_block * plan.slabs.rounds, threads, plan.cluster > 1 ? " in a block" : "");
  }
  if (plan.cluster > 1) {
    return formatted("A cluster of {} blocks, of {} each, shares a row.", plan.cluster, threads);
  }
  if (plan.rows_per_block == 1) return formatted("A block of {} takes a row.", threads);
  return formatted("A block takes {} rows, with {} for each.", plan.rows_per_block, threads);
}

std::string describe_storage(const Schedule& schedule, const KernelPlan& plan) {
  const std::string share =
      formatted("{} of {}", counted(plan.vectors_per_thread, "vector"),
                counted(vector_width_in(schedule, schedule.domains.front(), plan), "element"));
  if (plan.storage == Storage::registers) {
    return formatted("Each thread holds {} in registers, so the row is read once.", share);
  }
  return formatted("The row streams past in {}; of each, a thread loads {}.",
                   counted(plan.tiles, "tile"), share);
}

void add_headers(const Schedule& schedule, const KernelPlan& plan,
                 std::vector<std::string>& headers) {
  if (!schedule.is_plain) headers.emplace_back("parts");
  if (std::ranges::any_of(schedule.program.nodes, &Node::is_local)) headers.emplace_back("groups");
  const bool selects = !nodes_of<action::Top>(schedule.program).empty();
  if (!schedule.kept.empty())
    headers.emplace_back(plan.sieves() ? "sieve" : selects ? "topk" : "kept");
  if (!nodes_of<action::Hadamard>(schedule.program).empty()) headers.emplace_back("hadamard");
  if (!schedule.draws.empty()) headers.emplace_back("draw");
  const auto is_random = [](const Node& node) { return node.calls(Function::uniform); };
  if (std::ranges::any_of(schedule.program.nodes, is_random)) headers.emplace_back("random");
  if (plan.is_realigned) headers.emplace_back("realign");
  if (plan.stashed_tiles > 0) headers.emplace_back("stash");
  if (schedule.sums.any() || schedule.has_totals()) headers.emplace_back("totals");
  if (plan.in_slabs()) headers.emplace_back(schedule.column_sums.empty() ? "slab" : "slab_sums");
  if (plan.is_spread) headers.emplace_back("spread");
  if (plan.sums_in_strips) headers.emplace_back("strips");
}

void write_includes(const Schedule& schedule, const KernelPlan& plan,
                    const std::optional<Companion>& companion, Lines& out) {
  if (const std::size_t levels = row_levels_of(schedule.program.operands.front()); levels > 2) {
    out.add("#define ROWJIT_ROW_LEVELS {}", levels);
  }
  std::vector<std::string> headers{"kernel"};
  add_headers(schedule, plan, headers);
  if (companion) add_headers(companion->schedule, companion->plan, headers);
  for (auto header = headers.begin(); header != headers.end(); ++header) {
    if (std::find(headers.begin(), header, *header) == header)
      out.add("#include \"rowjit/{}.cuh\"", *header);
  }
}

void write_summary(const Schedule& schedule, const KernelPlan& plan, Lines& out) {
  out.add("// {}", plan.is_spread
                       ? "Each row is spread over the whole GPU, with a launch for each step."
                       : describe_sharing(plan));
  out.add("// {}", describe_storage(schedule, plan));
  if (plan.sums_in_strips) out.add("// Further blocks each sum a strip of columns down all rows.");
  if (plan.in_slabs()) return;
  if (plan.alignment == Alignment::shifted)
    out.add("// Elements before and after the aligned vectors go one at a time.");
  if (plan.is_piecewise()) {
    out.add("// Rows may start anywhere, so vectors {}.",
            plan.is_realigned ? "are shifted on their way" : "move an element at a time");
  }
  if (plan.stashed_tiles > 0) {
    out.add("// Shared memory keeps {} for later passes.", counted(plan.stashed_tiles, "tile"));
  }
}

void write_sizes(const Domain& domain, const DomainPlan& shape, Lines& out) {
  out.add("static constexpr u32 cols = {};", domain.cols);
  out.add("static constexpr u32 vector_width = {};", shape.vector_width);
  out.add("static constexpr u32 vectors_per_thread = {};", shape.vectors_per_thread);
}

void write_plan(const Schedule& schedule, const KernelPlan& plan, Lines& out) {
  const DomainPlan first = plan_for(schedule, schedule.domains.front(), plan);
  out.open("struct Plan : PlainPlan {{");
  if (plan.least_cols != 0) out.add("static constexpr u32 least_cols = {};", plan.least_cols);
  write_sizes(schedule.domains.front(), first, out);
  out.add("static constexpr u32 threads_per_row = {};", plan.threads_per_row);
  out.add("static constexpr u32 rows_per_block = {};", plan.rows_per_block);
  out.add("static constexpr u32 cluster = {};", plan.cluster);
  if (plan.in_slabs()) out.add("static constexpr bool in_slabs = true;");
  if (plan.slabs.rounds > 1) out.add("static constexpr u32 rounds = {};", plan.slabs.rounds);
  if (plan.is_spread) out.add("static constexpr bool spread = true;");
  if (first.is_shifted && !plan.in_slabs()) out.add("static constexpr bool shifted = true;");
  if (plan.is_piecewise()) out.add("static constexpr bool piecewise = true;");
  if (plan.margin > 0) out.add("static constexpr u32 margin = {};", plan.margin);
  if (std::min(plan.fenced_vectors, plan.vectors_per_thread) !=
      std::min(KernelPlan{}.fenced_vectors, plan.vectors_per_thread)) {
    out.add("static constexpr u32 fenced_vectors = {};", plan.fenced_vectors);
  }
  if (plan.stashed_tiles > 0)
    out.add("static constexpr u32 stashed_tiles = {};", plan.stashed_tiles);
  if (!schedule.column_sums.empty()) {
    out.add("static constexpr bool persistent = true;");
    if (has_one_head(schedule, plan)) out.add("static constexpr bool has_one_head = true;");
    if (plan.meeting != KernelPlan::Meeting::none) {
      out.add("static constexpr bool meets_{} = true;",
              plan.meeting == KernelPlan::Meeting::in_exchange ? "in_exchange" : "after_row");
    }
    if (!plan.in_slabs())
      out.add("static constexpr bool sums_in_shared = {};", column_sum_bytes(schedule, plan) > 0);
    out.add("static constexpr u32 summed_outputs = {};",
            schedule.program.outputs_with(Extent::per_column).size());
  }
  out.close("}};");
  out.blank();

  for (const Domain& domain : std::span(schedule.domains).subspan(1)) {
    out.open("struct {} : Plan {{", plan_name(schedule, domain));
    if (plan.least_cols != 0) out.add("static constexpr u32 least_cols = 0;");
    write_sizes(domain, plan_for(schedule, domain, plan), out);
    if (ends_in_first_block(schedule, plan)) out.add("static constexpr u32 cluster = 1;");
    if (first.is_shifted) out.add("static constexpr bool shifted = false;");
    if (plan.margin > 0) out.add("static constexpr u32 margin = 0;");
    out.close("}};");
    out.blank();
  }
}

void open_small_kernel(const Expressions& expressions, const std::string& entry, Lines& out) {
  out.add("extern \"C\" __global__ void __launch_bounds__(small_kernel_threads<Plan>)");
  out.open("{} {{", expressions.signature(entry));
  out.add("ptx::follow_earlier_kernels();");
}

void write_kernel_before(const Schedule& schedule, const KernelPlan& plan, const std::string& entry,
                         Lines& out) {
  out.add("// Runs first, and sums what all rows need.");
  open_small_kernel(Expressions(schedule, plan, out), entry, out);
  const std::vector<NodeId>& sums = schedule.early_sums;
  for (std::size_t i = 0; i < sums.size(); ++i) {
    Expressions expressions(schedule, plan, out);
    out.open("sum_early<Plan>(sums, {}, rows, {}, [&](Row<Plan> row) {{", i,
             expressions.parameter(0));
    out.add("return {};", expressions.row_value(schedule.program.nodes[sums[i]].arguments[0]));
    out.close("}});");
  }
  out.close("}}");
  out.blank();
}

void write_kernel_after(const Schedule& schedule, const KernelPlan& plan, const std::string& entry,
                        Lines& out) {
  Expressions expressions(schedule, plan, out);
  out.blank();
  out.add("// Runs last, and completes the sums over rows.");
  open_small_kernel(expressions, entry, out);
  int turn = 0;
  for (const Output& output : schedule.program.outputs_with(Extent::per_column)) {
    const std::vector<NodeId>& arguments = schedule.program.nodes[output.value].arguments;
    const Domain& domain = *schedule.domain_of(output.value);
    const bool is_whole = domain.cols == schedule.row_length(output.operand);
    const bool has_all_heads = is_whole && !names_axes(schedule.program.operands[output.operand]);
    out.add("sum_partials<{0}>({1}, {2}, {3}_heads<{0}>(sums, {4}{5}){6});",
            plan_name(schedule, domain), turn++, columns_before(schedule, output.value),
            has_all_heads ? "all" : "some", expressions.parameter(output.operand),
            is_whole ? "" : formatted(", {}, {}", output.part.start, output.part.step),
            arguments.size() > 1 ? ", " + expressions.row_value(arguments[1]) : "");
  }
  for (const Output& output : schedule.program.outputs_with({})) {
    out.add("store({}, {});", expressions.parameter(output.operand),
            expressions.row_value(output.value));
  }
  out.close("}}");
}

void write_companion(const Schedule& whole, const Companion& companion, const std::string& entry,
                     Lines& out) {
  out.blank();
  out.add("// Takes the place of the {} above in calls with a few rows{}.",
          companion.plan.sums_in_strips ? "kernels" : "kernel",
          companion.plan.is_spread ? " and enough scratch" : "");
  write_summary(companion.schedule, companion.plan, out);
  out.add("namespace companion {{");
  out.blank();
  write_plan(companion.schedule, companion.plan, out);
  write_row_kernel(companion.schedule, companion.plan, entry, out,
                   [&] { write_strips(whole, companion.plan, out); });
  out.blank();
  out.add("}}  // namespace companion");
}

}  // namespace

KernelSource generate(const Schedule& schedule, const KernelPlan& plan,
                      const std::optional<Companion>& companion) {
  KernelSource source{.description = describe(schedule.program, plan, schedule.cols),
                      .text = {},
                      .entry = "rowjit_" + schedule.program.name};
  if (!schedule.early_sums.empty()) source.before_rows = source.entry + "_before";
  if (schedule.has_totals()) source.after_rows = source.entry + "_after";
  if (companion) source.companion = source.entry + "_few_rows";

  Lines out;
  out.add("// {}.", source.description);
  out.add("//");
  write_summary(schedule, plan, out);
  out.blank();
  write_includes(schedule, plan, companion, out);
  out.blank();
  out.add("namespace rowjit::device {{");
  out.blank();
  write_plan(schedule, plan, out);
  if (!source.before_rows.empty()) write_kernel_before(schedule, plan, source.before_rows, out);
  write_row_kernel(schedule, plan, source.entry, out);
  if (!source.after_rows.empty()) write_kernel_after(schedule, plan, source.after_rows, out);
  if (companion) write_companion(schedule, *companion, source.companion, out);
  out.blank();
  out.add("}}  // namespace rowjit::device");
  source.text = std::move(out).text();
  return source;
}

}  // namespace rowjit::detail
