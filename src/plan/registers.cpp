#include "plan/registers.hpp"

#include "plan/domains.hpp"
#include "plan/intensity.hpp"
#include "plan/shared_memory.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

class RegisterPlanner {
 public:
  RegisterPlanner(const Schedule& schedule, const Problem& problem, const Tuning& tuning,
                  KernelPlan& plan)
      : schedule_(schedule), problem_(problem), tuning_(tuning), plan_(plan) {}

  // A load at the use comes after the exchange, where nothing hides its latency.
  void choose_column_loads() {
    const int registers = plan_.vectors_per_thread * cost_.column_registers;
    const int with_row = registers + plan_.vectors_per_thread * cost_.registers;
    const int budget = problem_.target->register_budget(threads_per_block(plan_),
                                                        problem_.choices.blocks_per_sm.value_or(1));
    plan_.holds_columns =
        plan_.storage == Storage::registers && registers > 0 &&
        plan_.alignment != Alignment::shifted && !plan_.is_realigned && shortfalls_ == 0 &&
        with_row <= std::min(tuning_.holding_registers, budget - least_working_registers);
    if (plan_.holds_columns)
      plan_.because("The per-column inputs are small, so they load with the row.");
  }

  void choose_blocks_per_sm() {
    const Target& target = *problem_.target;
    const int threads = threads_per_block(plan_);
    const int row_registers =
        plan_.vectors_per_thread *
        (cost_.registers + (plan_.holds_columns ? cost_.column_registers : 0));
    // The working registers have room for one per-column vector on its way, but not for two.
    const bool loads_at_use = plan_.storage == Storage::registers && !plan_.holds_columns;
    const int column_registers = loads_at_use && cost_.column_registers >= 8 ? 8 : 0;
    const int usual =
        row_registers + column_registers + registers_to_realign() + tuning_.working_registers;
    const int wanted = std::max(usual, least_registers()) + registers_for(shortfalls_);
    const std::int64_t sum_bytes = column_sum_bytes(schedule_, plan_);
    const int with_sums = blocks_with_room(schedule_, plan_, target);
    plan_.blocks_per_sm = problem_.choices.blocks_per_sm.value_or(
        std::max(1, std::min(target.resident_blocks(threads, wanted), with_sums)));
    require_room(schedule_, plan_, target);
    if (sum_bytes > 0) {
      plan_.because(
          "A block takes row after row, and sums their columns in {} bytes of shared memory.",
          sum_bytes);
    }
    const int budget = target.register_budget(threads, plan_.blocks_per_sm);
    if (budget == 0) {
      reject("{}: blocks_per_sm is {}, but an SM has room for {} of {} threads",
             schedule_.program.name, plan_.blocks_per_sm,
             counted(target.resident_blocks(threads, 1), "block"), threads);
    }
    if (row_registers >= budget) {
      reject(
          "{}: vectors_per_thread {} takes {} registers, but {} of {} threads on an SM leave a "
          "thread {}",
          schedule_.program.name, plan_.vectors_per_thread, row_registers,
          counted(plan_.blocks_per_sm, "block"), threads, budget);
    }
    plan_.because("The row takes {} of a thread's registers; a budget of {} fits {} on an SM.",
                  row_registers, budget, counted(plan_.blocks_per_sm, "block"));
  }

 private:
  // A kernel that sums columns has enough as it is.
  int registers_to_realign() const {
    if (!plan_.is_realigned || cost_.sum_bytes > 0) return 0;
    if (plan_.storage == Storage::streamed) return 16;
    return 8 + (widens(plan_, cost_) ? 3 * plan_.vectors_per_thread : 0);
  }

  // These kernels spill badly in 64 registers, however little of the row they hold.
  int least_registers() const {
    const auto stored = schedule_.program.outputs_with(Extent::matrix).size();
    const bool is_irregular =
        plan_.storage == Storage::streamed || plan_.alignment != Alignment::aligned;
    const bool needs_room = (stored > 0 && is_very_long_winded(schedule_)) ||
                            (stored > 1 && is_irregular && is_long_winded(schedule_));
    // A transform takes 32 values through registers at a time, or else all that a thread has.
    const bool is_large = largest_transform(schedule_) > plan_.threads_per_row * plan_.vector_width;
    const int values = is_large ? plan_.vectors_per_thread * plan_.vector_width : 0;
    const int to_transform = std::clamp(values, 32, 64) + least_working_registers;
    return std::max(needs_room ? 72 : 0, largest_transform(schedule_) > 0 ? to_transform : 0);
  }

  const Schedule& schedule_;
  const Problem& problem_;
  const Tuning& tuning_;
  KernelPlan& plan_;
  const VectorCost cost_{schedule_, plan_};
  const int shortfalls_ = shortfalls_of(problem_);
};

}  // namespace

void choose_registers(const Schedule& schedule, const Problem& problem, const Tuning& tuning,
                      KernelPlan& plan) {
  RegisterPlanner planner(schedule, problem, tuning, plan);
  planner.choose_column_loads();
  planner.choose_blocks_per_sm();
}

}  // namespace rowjit::detail
