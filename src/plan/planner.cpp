#include "plan/planner.hpp"

#include <algorithm>

#include "plan/alignment.hpp"
#include "plan/domains.hpp"
#include "plan/draw_planner.hpp"
#include "plan/ranges.hpp"
#include "plan/row_planner.hpp"
#include "plan/selection_planner.hpp"
#include "plan/slab_planner.hpp"
#include "support/errors.hpp"

namespace rowjit {

std::string_view name_of(Alignment alignment) {
  if (alignment == Alignment::aligned) return "aligned";
  return alignment == Alignment::shifted ? "shifted" : "unaligned";
}

std::string_view name_of(Storage storage) {
  return storage == Storage::registers ? "registers" : "streamed";
}

namespace detail {
namespace {

// Shorter rows gain by a kernel that has no ends to look after.
constexpr std::int64_t least_cols_to_share = 1024;

KernelPlan plan_program(const Schedule& schedule, const Problem& given) {
  if (std::optional<KernelPlan> plan = plan_slabs(schedule, given)) return std::move(*plan);
  Problem problem = given;
  problem.strided = strided_rows(schedule.program, given.strided);
  if (!problem.strided.empty()) problem.alignment = Alignment::unaligned;
  if (!schedule.draws.empty()) return plan_draw(schedule, problem);
  // Widths that change are seldom aligned, so one kernel serves both kinds if that costs nothing.
  const bool shares_kernel = problem.least_cols > least_cols_to_share && !problem.batch_invariant &&
                             problem.choices == PlanChoices{} && can_be_shifted(schedule) &&
                             schedule.column_sums.empty() &&
                             schedule.domains.front().reads.per_column.empty();
  if (shares_kernel) problem.alignment = std::max(problem.alignment, Alignment::shifted);
  return (is_led_by_selection(schedule) ? plan_selection : plan_rows)(schedule, problem);
}

// A row's bits follow from which thread has which columns. So all calls share that, and differ only
// in how they get at memory. So do all widths of a range, whichever kernel serves them.
KernelPlan invariant_plan(const Schedule& schedule, const Problem& problem) {
  Problem model = problem;
  model.regime = Regime::many_rows;
  model.alignment = Alignment::aligned;
  model.strided = {};
  if (!schedule.is_plain) {
    KernelPlan plan = plan_program(schedule, model);
    if (!problem.strided.empty()) plan.prefetched_inputs = 0;
    if (problem.alignment != Alignment::aligned && plan.vector_width > 1) {
      plan.alignment = Alignment::unaligned;
      plan.because("Its rows may start anywhere, so vectors move an element at a time.");
    }
    return plan;
  }

  if (problem.choices == PlanChoices{}) {
    const ColumnRange range = range_around(problem.cols);
    if (problem.least_cols != 0 && problem.least_cols < range.least) {
      reject(
          "{}: a batch-invariant kernel for {} columns can serve {} to {}, and none as short as {}",
          schedule.program.name, problem.cols, range.least, range.most, problem.least_cols);
    }
    model.cols = range.most;
  }
  model.least_cols = model.spills = 0;
  const KernelPlan shared = plan_rows(Schedule(schedule.program, model.cols), model);
  Problem own = problem;
  own.regime = Regime::many_rows;
  own.choices = {shared.storage,
                 shared.vector_width,
                 shared.vectors_per_thread,
                 shared.threads_per_row,
                 shared.rows_per_block,
                 shared.cluster,
                 problem.choices.blocks_per_sm};
  KernelPlan plan = plan_rows(schedule, own);
  plan.reasons = shared.reasons;
  return plan;
}

}  // namespace

KernelPlan make_plan(const Schedule& schedule, const Problem& problem) {
  KernelPlan plan = (problem.batch_invariant ? invariant_plan : plan_program)(schedule, problem);
  plan.least_cols = problem.least_cols;
  plan.strided = problem.strided;
  plan.numbers_rows = schedule.numbers_rows;
  plan.is_invariant = problem.batch_invariant;
  if (plan.is_invariant)
    plan.because("The kernel is batch invariant, so this plan serves all row counts.");
  return plan;
}

}  // namespace detail
}  // namespace rowjit
