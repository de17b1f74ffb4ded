#include "plan/staging.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "plan/vector_cost.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

void choose_stash(const Target& target, const VectorCost& cost, KernelPlan& plan) {
  const int room = target.shared_bytes_per_sm / plan.blocks_per_sm;
  const int tile_bytes = cost.bytes * plan.vectors_per_thread * threads_per_block(plan);
  plan.stashed_tiles = static_cast<int>(std::min<std::int64_t>(plan.tiles, room / tile_bytes));
  if (plan.stashed_tiles == 0) return;
  plan.reasons.push_back(fmt::format("Shared memory keeps {} of {} from being read again.",
                                     plan.stashed_tiles, counted(plan.tiles, "tile")));
}

// Memory idles while all of an SM's rows are worked on, unless the next ones are on their way. But
// with more than about 64 KiB an SM ahead, L2 drops them before their turn.
int inputs_to_prefetch_each_turn(const Program& program, const Problem& problem,
                                 const VectorCost& cost, const KernelPlan& plan) {
  constexpr int kib = 1024;
  const std::int64_t row_bytes = problem.cols / plan.vector_width * cost.bytes;
  const std::int64_t sm_bytes = row_bytes * plan.rows_per_block * plan.blocks_per_sm / plan.cluster;
  if (plan.cluster > 1 && sm_bytes > std::int64_t{96} * kib) return 1;

  // Each sum makes a turn longer, and so does a cluster's exchange. The largest clusters leave
  // some SMs unused and lose by it.
  const int enough = (48 + 8 * program.sum_counts().columns) * kib;
  const bool is_starved = plan.cluster > 1 ? plan.cluster < problem.target->max_cluster
                                           : sm_bytes < enough && plan.vectors_per_thread > 2;
  return is_starved ? cost.matrices : 0;
}

}  // namespace

void choose_staging(const Program& program, const Problem& problem, const Tuning& tuning,
                    KernelPlan& plan) {
  const VectorCost cost(program, plan.vector_width);
  if (plan.storage == Storage::streamed) {
    if (program.revisits_row()) choose_stash(*problem.target, cost, plan);
  } else if (problem.regime == Regime::few_rows) {
    plan.locates_early = true;
  } else if (cost.sum_bytes > 0) {
    plan.prefetched_inputs = inputs_to_prefetch_each_turn(program, problem, cost, plan);
    if (plan.prefetched_inputs > 0)
      plan.reasons.emplace_back("L2 fetches a block's next rows early.");
  } else {
    const std::int64_t row_bytes = divide_up(problem.cols, plan.vector_width) * cost.bytes;
    plan.prefetched_inputs = cost.matrices;
    plan.prefetch_distance = static_cast<int>(divide_up(tuning.prefetch_bytes, row_bytes));
    plan.reasons.push_back(fmt::format("L2 fetches {} ahead, so that loads wait less.",
                                       counted(plan.prefetch_distance, "row")));
  }
}

}  // namespace rowjit::detail
