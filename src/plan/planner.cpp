#include "plan/planner.hpp"

#include "plan/row_planner.hpp"
#include "plan/selection_planner.hpp"

namespace rowjit {

std::string_view name_of(Alignment alignment) {
  if (alignment == Alignment::aligned) return "aligned";
  return alignment == Alignment::shifted ? "shifted" : "unaligned";
}

std::string_view name_of(Storage storage) {
  return storage == Storage::registers ? "registers" : "streamed";
}

namespace detail {

KernelPlan make_plan(const Schedule& schedule, const Problem& problem) {
  const auto plan_program = is_led_by_selection(schedule) ? plan_selection : plan_rows;
  if (!problem.batch_invariant) return plan_program(schedule, problem);
  // A row's bits follow from which thread has which columns. So all calls share one plan, and
  // differ only in how they get at memory.
  Problem fixed = problem;
  fixed.regime = Regime::many_rows;
  fixed.alignment = Alignment::aligned;
  KernelPlan plan = plan_program(schedule, fixed);
  plan.reasons.emplace_back("The kernel is batch invariant, so this plan serves all row counts.");
  if (problem.alignment != Alignment::aligned && plan.vector_width > 1) {
    plan.alignment = Alignment::unaligned;
    plan.reasons.emplace_back("Its rows may start anywhere, so vectors move an element at a time.");
  }
  return plan;
}

}  // namespace detail
}  // namespace rowjit
