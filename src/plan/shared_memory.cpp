#include "plan/shared_memory.hpp"

#include <algorithm>

#include "ir/sampling.hpp"
#include "plan/domains.hpp"
#include "plan/sieve.hpp"
#include "support/arithmetic.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

constexpr int key_bytes = 8;
constexpr int column_bytes = 4;
constexpr int order_bytes = 4;
constexpr int summary_bytes = 12;

std::int64_t to_boundary(std::int64_t bytes) {
  return divide_up(bytes, vector_bytes) * vector_bytes;
}

// As in templates/rowjit/kept.cuh.
std::int64_t bytes_for_each_row(const Schedule& schedule, const KernelPlan& plan, NodeId id) {
  const Node& node = schedule.program.nodes[id];
  if (node.is<action::Scatter>())
    return schedule.width_of(node.arguments[0]) * (key_bytes + column_bytes);
  // As in templates/rowjit/hadamard.cuh.
  if (node.is<action::Hadamard>()) {
    const std::int64_t cols = schedule.width_of(id) / plan.cluster;
    return 4 * (cols + divide_up(cols, 32));
  }
  if (node.is<action::Top>())
    return stays_in_registers(schedule, plan, id) ? 0 : schedule.width_of(id) * key_bytes;
  return kept_states(schedule, plan, id) * node.reduction()->cuda.bytes;
}

}  // namespace

std::int64_t column_sum_bytes(const Schedule& schedule, const Plan& plan,
                              std::optional<NodeId> before) {
  std::int64_t bytes = 0;
  for (const NodeId sum : schedule.column_sums) {
    if (plan.storage == Storage::streamed || sum == before) break;
    const DomainPlan shape = plan_for(schedule, *schedule.domain_of(sum), plan);
    // As in templates/rowjit/sums.cuh.
    const bool has_loose = schedule.is_plain && plan.alignment != Alignment::aligned;
    const std::int64_t loose =
        has_loose ? divide_up(shape.vector_width - 1, plan.threads_per_row) : 0;
    bytes += 4 * (shape.vector_width * shape.vectors_per_thread + loose) * threads_per_block(plan);
  }
  return bytes;
}

std::int64_t kept_bytes(const Schedule& schedule, const KernelPlan& plan,
                        std::optional<NodeId> before) {
  std::int64_t bytes = 0;
  for (const NodeId id : schedule.kept) {
    if (id == before) break;
    bytes += to_boundary(bytes_for_each_row(schedule, plan, id) * plan.rows_per_block);
  }
  return bytes;
}

std::int64_t draw_bytes(const Schedule& schedule, const Plan& plan) {
  std::int64_t most = 0;
  for (const NodeId id : schedule.draws) {
    const Node& draw = schedule.program.nodes[id];
    const std::int64_t cols = schedule.width_of(draw.arguments[0]);
    most = std::max(most, divide_up(cols, span_columns * plan.cluster) * summary_bytes);
    if (!may_set(schedule.program, draw, action::Draw::top_k)) continue;
    // As in templates/rowjit/shortlist.cuh.
    const std::int64_t maxima = std::min(divide_up(cols, 8), most_shortlisted) * 8;
    most = std::max(
        most, to_boundary(std::min(cols, most_shortlisted) * key_bytes) + maxima * order_bytes);
  }
  return most;
}

std::int64_t kept_states(const Schedule& schedule, const Plan& plan, NodeId reduction) {
  return std::max<std::int64_t>(schedule.width_of(reduction), plan.threads_per_row / warp_size);
}

int stash_bytes_per_tile(const Schedule& schedule, const Plan& plan) {
  std::size_t bytes = 0;
  for (const NodeId id : schedule.reread_matrices) {
    bytes +=
        size_of(schedule.program.operands[schedule.program.nodes[id].as<action::Input>().operand]
                    .dtype.value());
  }
  return static_cast<int>(bytes) * plan.vector_width * plan.vectors_per_thread *
         threads_per_block(plan);
}

std::int64_t bytes_before_draws(const Schedule& schedule, const KernelPlan& plan) {
  return column_sum_bytes(schedule, plan) + kept_bytes(schedule, plan) +
         order_bytes * most_maxima(schedule, plan);
}

std::int64_t dynamic_shared_bytes(const Schedule& schedule, const KernelPlan& plan) {
  if (plan.in_slabs()) return plan.slabs.usual_bytes;
  return bytes_before_draws(schedule, plan) + draw_bytes(schedule, plan) +
         std::int64_t{plan.stashed_tiles} * stash_bytes_per_tile(schedule, plan);
}

int blocks_with_room(const Schedule& schedule, const KernelPlan& plan, const Target& target) {
  return static_cast<int>(target.shared_bytes_per_sm /
                          std::max<std::int64_t>(1, dynamic_shared_bytes(schedule, plan)));
}

void require_room(const Schedule& schedule, const KernelPlan& plan, const Target& target) {
  if (plan.blocks_per_sm <= blocks_with_room(schedule, plan, target)) return;
  reject("{}: {} take {} bytes of shared memory; an SM has {} for {}", schedule.program.name,
         !schedule.draws.empty() ? "the spans of a draw, with anything else that a block keeps,"
         : schedule.kept.empty()
             ? "with these choices, a block's column sums"
             : "the results that a block keeps of groups, selections, scatters and transforms",
         dynamic_shared_bytes(schedule, plan), target.shared_bytes_per_sm,
         counted(plan.blocks_per_sm, "block"));
}

bool stays_in_registers(const Schedule& schedule, const KernelPlan& plan, NodeId kept) {
  const std::vector<Node>& nodes = schedule.program.nodes;
  if (!plan.selects_together(nodes[kept]) || plan.sieves()) return false;
  const auto fetches_it = [&](NodeId id) {
    return nodes[id].is<action::Fetch>() && nodes[id].arguments[0] == kept;
  };
  for (NodeId id = 0; id < nodes.size(); ++id) {
    if (fetches_it(id) && nodes[id].as<action::Fetch>().part != Part{}) return false;
  }
  return std::ranges::none_of(schedule.inner_passes, [&](const auto& inner) {
    return std::ranges::any_of(inner.second.body, fetches_it);
  });
}

}  // namespace rowjit::detail
