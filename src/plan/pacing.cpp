#include "plan/pacing.hpp"

#include <algorithm>
#include <limits>

#include "plan/domains.hpp"
#include "plan/intensity.hpp"
#include "plan/shared_memory.hpp"
#include "plan/vector_cost.hpp"
#include "support/arithmetic.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

using Prefetch = KernelPlan::Prefetch;

constexpr int all_inputs = std::numeric_limits<int>::max();

class Pacer {
 public:
  Pacer(const Schedule& schedule, const Problem& problem, KernelPlan& plan)
      : schedule_(schedule), problem_(problem), plan_(plan) {}

  void choose(const Tuning& tuning) {
    choose_margin();
    choose_fences(tuning);
    // The wait shows where there is little else to do. And the rows of a warp realign together.
    const bool shares_shuffles = plan_.is_realigned && plan_.threads_per_row < warp_size;
    plan_.skips_rows =
        problem_.regime == Regime::many_rows && row_bytes_ > 2 * kib && !shares_shuffles;
    if (!problem_.strided.empty()) return;
    if (plan_.storage == Storage::streamed) {
      choose_stash();
    } else if (problem_.regime == Regime::few_rows) {
      plan_.locates_early = plan_.vectors_per_thread <= 8;
      // Rows this long take several waves of blocks, however few they are.
      if (!plan_.locates_early && cost_.sum_bytes == 0) choose_prefetch(tuning.prefetch_bytes);
    } else if (cost_.sum_bytes == 0) {
      choose_prefetch(tuning.prefetch_bytes);
    } else if (plan_.threads_per_row <= warp_size && plan_.cluster == 1) {
      choose_meeting();
    } else {
      choose_prefetch_each_turn();
    }
  }

 private:
  bool has_shifted_columns() const {
    return plan_.alignment == Alignment::shifted && cost_.column_registers > 0;
  }

  // Loading a weight an element at a time is slow only for vectors of eight, and only if a warp's
  // threads spread over many lines.
  void choose_margin() {
    const int width = plan_.vector_width;
    const std::int64_t least_cols = problem_.least_cols != 0 ? problem_.least_cols : problem_.cols;
    const bool pays = width == 8 && plan_.threads_per_row >= warp_size;
    if (has_shifted_columns() && pays && least_cols / width >= 4) plan_.margin = width;
  }

  // Given a longer stretch, ptxas starts work on more vectors than it has registers for, and
  // spills. Each stretch waits for its per-column loads anew, so there should be few. With a
  // margin, those loads take twice the registers.
  void choose_fences(const Tuning& tuning) {
    const bool is_long = plan_.vectors_per_thread > 8;
    const int with_margin = tuning.fenced_with_margin * (is_long ? 2 : 1);
    const bool is_crowded = is_very_long_winded(schedule_) && plan_.vector_width == 8 &&
                            (is_long || plan_.alignment != Alignment::aligned);
    const int usual = plan_.margin > 0                     ? with_margin
                      : is_crowded                         ? 2
                      : is_long && plan_.vector_width == 4 ? 16
                      : is_long                            ? 8
                                                           : 4;
    plan_.fenced_vectors = std::max(1, usual >> std::min(problem_.spills, fencing_replans));
  }

  void choose_stash() {
    const int room = problem_.target->shared_bytes_per_sm / plan_.blocks_per_sm;
    const int tile_bytes = stash_bytes_per_tile(schedule_, plan_);
    if (tile_bytes == 0 || !schedule_.is_plain || plan_.is_realigned) return;
    plan_.stashed_tiles = static_cast<int>(std::min<std::int64_t>(plan_.tiles, room / tile_bytes));
    if (plan_.stashed_tiles == 0) return;
    plan_.because("Shared memory keeps {} of {} from being read again.", plan_.stashed_tiles,
                  counted(plan_.tiles, "tile"));
  }

  void choose_prefetch(std::int64_t bytes) {
    if (!problem_.target->prefetches()) return;
    // A weight and a bias in shifted rows slow a block down, so it needs a longer lead.
    if (has_shifted_columns() && cost_.column_registers >= 8) bytes = 4096 * kib;
    plan_.prefetched_inputs = all_inputs;
    plan_.prefetch_distance = static_cast<int>(divide_up(bytes, row_bytes_));
    // Going first lets the loads of two rows' skip conditions overlap, and needs fewer registers.
    plan_.prefetch =
        (schedule_.program.skip && plan_.skips_rows) || schedule_.program.reach || plan_.margin > 0
            ? Prefetch::before_loads
            : Prefetch::after_loads;
    plan_.because("L2 fetches {} ahead, so that loads wait less.",
                  counted(plan_.prefetch_distance, "row"));
  }

  // Warps that take row after row by themselves drift apart, which costs memory up to 5% of its
  // speed. Only with little in flight do they gain more by overlapping.
  void choose_meeting() {
    if (plan_.vectors_per_thread <= 2) return;
    using Meeting = KernelPlan::Meeting;
    plan_.meeting = plan_.blocks_per_sm == 1 ? Meeting::in_exchange : Meeting::after_row;
  }

  // Memory idles while all of an SM's rows are worked on, unless the next ones are on their way.
  // But with more than about 64 KiB an SM ahead, L2 drops them before their turn.
  void choose_prefetch_each_turn() {
    if (!problem_.target->prefetches()) return;
    const std::int64_t sm_bytes =
        row_bytes_ * plan_.rows_per_block * plan_.blocks_per_sm / plan_.cluster;
    // Each sum makes a turn longer, and so does a cluster's exchange. The largest clusters were
    // measured to lose by it.
    const std::int64_t enough = (48 + 8 * schedule_.sums.columns) * kib;
    const bool is_starved = plan_.cluster > 1 ? plan_.cluster < problem_.target->max_cluster
                                              : sm_bytes < enough && plan_.vectors_per_thread > 2;
    plan_.prefetch = Prefetch::before_stores;
    // Realigning makes a turn longer still.
    if (is_starved || plan_.is_realigned) plan_.prefetched_inputs = all_inputs;
    if (plan_.cluster > 1 && sm_bytes > 96 * kib) plan_.prefetched_inputs = 1;
    // With several sums by sample, a turn is so long that the next row has to start with it.
    if (sums_by_sample(schedule_) && plan_.cluster == 1 && sm_bytes < 48 * kib) {
      plan_.prefetch = Prefetch::after_loads;
      plan_.prefetched_inputs = all_inputs;
    }
    if (plan_.prefetched_inputs > 0) plan_.because("L2 fetches a block's next rows early.");
  }

  const Schedule& schedule_;
  const Problem& problem_;
  KernelPlan& plan_;
  const VectorCost cost_{schedule_, plan_};
  const std::int64_t row_bytes_ =
      divide_up(schedule_.domains.front().cols,
                vector_width_in(schedule_, schedule_.domains.front(), plan_)) *
      cost_.bytes;
};

}  // namespace

void choose_pacing(const Schedule& schedule, const Problem& problem, const Tuning& tuning,
                   KernelPlan& plan) {
  Pacer(schedule, problem, plan).choose(tuning);
}

}  // namespace rowjit::detail
