#include "plan/domains.hpp"

#include <algorithm>
#include <bit>

#include "plan/alignment.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

// Calls `visit(operand, part)` for all that the domain's passes load or store.
void for_each_access(const Program& program, const Domain& domain, auto visit) {
  for (const NodeId id : domain.nodes) {
    if (const auto* input = std::get_if<action::Input>(&program.nodes[id].action))
      visit(input->operand, input->part);
  }
  for (const Output& output : domain.outputs) {
    if (!is_summed(program.operands[output.operand]) && !output.columns)
      visit(output.operand, output.part);
  }
}

bool is_first(const Schedule& schedule, const Domain& domain) {
  return &domain == schedule.domains.data();
}

}  // namespace

bool can_be_shifted(const Schedule& schedule) {
  if (schedule.is_plain) return true;
  const Program& program = schedule.program;
  const Domain& domain = schedule.domains.front();
  const auto is_whole_row = [&](std::size_t operand, Part part) {
    return part == Part{} && !is_table(program.operands[operand]) &&
           moves_in_vectors(program.operands[operand]) &&
           schedule.row_length(operand) == schedule.cols;
  };
  bool can = domain.cols == schedule.cols && program.operands[0].extent == Extent::matrix &&
             is_whole_row(0, {}) && schedule.column_sums.empty() && schedule.draws.empty() &&
             largest_transform(schedule) == 0;
  for_each_access(program, domain,
                  [&](std::size_t operand, Part part) { can &= is_whole_row(operand, part); });
  return can && std::ranges::none_of(domain.nodes, [&](NodeId id) {
           const Node& node = program.nodes[id];
           return node.is<action::Reduce>() || node.is<action::Fetch>() ||
                  (node.is<action::Input>() && program.guard_of(node));
         });
}

int vector_width_in(const Schedule& schedule, const Domain& domain, const Plan& plan) {
  if (schedule.is_plain) return plan.vector_width;
  if (plan.alignment == Alignment::shifted)
    return is_first(schedule, domain) && can_be_shifted(schedule) ? plan.vector_width : 1;

  // The width is the largest power of two that divides all of these.
  std::uint64_t multiples = domain.cols | plan.vector_width;
  bool has_vectors = is_first(schedule, domain);
  const Program& program = schedule.program;
  for_each_access(program, domain, [&](std::size_t operand, Part part) {
    if (part.repeat > 1) multiples |= part.repeat;
    if (part.repeat > 1 || !moves_in_vectors(program.operands[operand])) return;
    has_vectors = true;
    const std::int64_t first = part.start - part.start % part.step;
    const std::uint64_t boundaries = first | schedule.row_length(operand) | plan.vector_width;
    multiples |=
        std::max<std::int64_t>((std::int64_t{1} << std::countr_zero(boundaries)) / part.step, 1);
  });
  for (const NodeId id : domain.nodes) {
    const Node& node = program.nodes[id];
    if (node.is<action::Reduce>()) multiples |= node.as<action::Reduce>().by->number();
    if (!node.is<action::Fetch>()) continue;
    const std::int64_t repeat = node.as<action::Fetch>().part.repeat;
    // Each winner is with a thread of its own.
    if (repeat > 1 || program.nodes[node.arguments[0]].is<action::Top>()) multiples |= repeat;
  }
  return has_vectors ? 1 << std::countr_zero(multiples) : 1;
}

std::int64_t vectors_in(const Schedule& schedule, const Domain& domain, const Plan& plan) {
  return std::max<std::int64_t>(1, domain.cols / vector_width_in(schedule, domain, plan));
}

DomainPlan plan_for(const Schedule& schedule, const Domain& domain, const Plan& plan) {
  const int width = vector_width_in(schedule, domain, plan);
  if (is_first(schedule, domain))
    return {width, plan.vectors_per_thread, plan.alignment == Alignment::shifted && width > 1};
  const int blocks = ends_in_first_block(schedule, plan) ? 1 : plan.cluster;
  std::int64_t share = divide_up(domain.cols / width, std::int64_t{plan.threads_per_row} * blocks);
  if (plan.storage == Storage::streamed)
    share = std::min<std::int64_t>(share, plan.vectors_per_thread);
  return {width, static_cast<int>(share), false};
}

bool ends_in_first_block(const Schedule& schedule, const Plan& plan) {
  return plan.cluster > 1 && std::ranges::any_of(schedule.kept, [&](NodeId id) {
           return schedule.program.nodes[id].is<action::Top>();
         });
}

int threads_per_group(const Schedule& schedule, const Plan& plan) {
  std::int64_t threads = 0;
  for (const auto& [id, pass] : schedule.inner_passes) {
    const Node& node = schedule.program.nodes[id];
    if (!node.is_local()) continue;
    threads = std::max(threads, node.as<action::Reduce>().by->number() /
                                    vector_width_in(schedule, *schedule.domain_of(id), plan));
  }
  return static_cast<int>(threads);
}

std::int64_t largest_transform(const Schedule& schedule) {
  std::int64_t largest = 0;
  for (const Node& node : schedule.program.nodes) {
    if (node.is<action::Hadamard>())
      largest = std::max(largest, node.as<action::Hadamard>().by->number());
  }
  return largest;
}

bool can_share_transforms(const Schedule& schedule) {
  if (schedule.kept.empty() || schedule.domains.size() > 1 || !schedule.draws.empty() ||
      !schedule.column_sums.empty())
    return false;
  return std::ranges::all_of(schedule.program.nodes, [&](const Node& node) {
    if (node.is<action::Hadamard>())
      return node.as<action::Hadamard>().by->number() == schedule.domains.front().cols;
    return !node.is_kept() && !node.is<action::Fetch>() && !node.is<action::Pick>();
  });
}

bool sums_by_sample(const Schedule& schedule) {
  bool keeps_any = false;
  for (const Operand& operand : schedule.program.operands) {
    if (!is_summed(operand) || !names_axes(operand)) continue;
    if (operand.form->has(operand.form->row_axes.back())) return false;
    keeps_any |= !operand.form->axes.empty();
  }
  return keeps_any;
}

bool has_one_head(const Schedule& schedule, const Plan& plan) {
  return plan.storage == Storage::registers && plan.rows_per_block > 1 && sums_by_sample(schedule);
}

bool is_aligned(const Schedule& schedule, std::size_t operand, Part part, const Plan& plan) {
  const std::uint64_t boundaries = part.start | schedule.row_length(operand) | plan.vector_width;
  return plan.alignment == Alignment::aligned &&
         moves_in_vectors(schedule.program.operands[operand]) && boundaries % part.step == 0;
}

}  // namespace rowjit::detail
