#include "plan/companion.hpp"

#include <algorithm>

#include "plan/vector_cost.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

constexpr int spread_threads = 256;
constexpr int spread_thread_bytes = 128;

// More rows than this make enough slabs to fill the GPU with their clusters.
constexpr std::int64_t most_huge_rows_across = 1024;

// Strips need more registers than a short row does.
constexpr int strip_registers = 80;

// Their terms must not wait for an exchange, and nothing else may need a kernel after the rows.
bool can_sum_in_strips(const Schedule& schedule) {
  const Program& program = schedule.program;
  const auto is_known_at_once = [&](NodeId sum) {
    return program.nodes[program.nodes[sum].arguments[0]].stage == 0;
  };
  return schedule.is_plain && schedule.early_sums.empty() && program.outputs_with({}).empty() &&
         std::ranges::all_of(schedule.column_sums, is_known_at_once);
}

bool can_spread(const Schedule& schedule, const KernelPlan& plan) {
  const auto reduces = [](const Stage& stage) { return !stage.reductions.empty(); };
  if (schedule.is_plain) return std::ranges::all_of(schedule.stages, reduces);
  // All but the sieve's first read is left to one block.
  return plan.sieves() && schedule.draws.empty() && schedule.kept.size() == 1 &&
         schedule.stages.size() == 1 && !reduces(schedule.stages.front()) &&
         schedule.domains.front().passes == 1;
}

PlanChoices pins_to_spread(const Schedule& schedule, const KernelPlan& plan) {
  if (plan.in_slabs() || plan.sieves()) return {.storage = Storage::streamed, .cluster = 1};
  const int wanted = std::clamp(spread_thread_bytes / VectorCost(schedule, plan).bytes, 1, 16);
  return {Storage::streamed,
          plan.vector_width,
          std::min(wanted, plan.vectors_per_thread),
          spread_threads,
          1,
          1};
}

}  // namespace

bool are_huge(std::int64_t rows, std::int64_t cols, std::size_t element_bytes, bool is_across) {
  if (is_across) return rows <= most_huge_rows_across && cols >= least_huge_cols;
  const std::int64_t row_bytes = cols * static_cast<std::int64_t>(element_bytes);
  // From 8 rows on, clusters fill the GPU, and keep some of a row on chip for its second pass.
  return row_bytes > 2048 * kib && rows <= (row_bytes < 8192 * kib ? 7 : 64);
}

std::optional<Companion> plan_companion(const Schedule& schedule, const Problem& problem,
                                        const KernelPlan& plan) {
  const bool is_across = plan.in_slabs() && !problem.strided.empty();
  const bool sums_columns = !schedule.column_sums.empty();
  if (problem.choices != PlanChoices{} || problem.batch_invariant ||
      (problem.regime != Regime::few_rows && !is_across) ||
      (sums_columns && (plan.in_slabs() || !can_sum_in_strips(schedule)))) {
    return std::nullopt;
  }
  const std::size_t element_bytes = size_of(schedule.program.operands.front().dtype.value());
  const bool spreads =
      are_huge(1, problem.cols, element_bytes, is_across) && can_spread(schedule, plan);
  if (!spreads && !sums_columns) return std::nullopt;

  Companion companion{sums_columns
                          ? Schedule(schedule.program, problem.cols, Schedule::ColumnSums::left_out)
                          : schedule,
                      {}};
  Problem own = problem;
  if (spreads) own.choices = pins_to_spread(companion.schedule, plan);
  companion.plan = make_plan(companion.schedule, own);
  // Slabs leave no shared memory for strips.
  if (sums_columns && companion.plan.in_slabs()) return std::nullopt;
  companion.plan.is_spread = spreads;
  companion.plan.sums_in_strips = sums_columns;
  if (sums_columns) {
    const int blocks =
        problem.target->resident_blocks(threads_per_block(companion.plan), strip_registers);
    companion.plan.blocks_per_sm = std::clamp(blocks, 1, companion.plan.blocks_per_sm);
  }
  // Its dynamic shared memory would keep other blocks off the SM.
  companion.plan.stashed_tiles = 0;
  return companion;
}

}  // namespace rowjit::detail
