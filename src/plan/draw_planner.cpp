#include "plan/draw_planner.hpp"

#include <algorithm>

#include "ir/sampling.hpp"
#include "plan/choices.hpp"
#include "plan/domains.hpp"
#include "plan/selection_planner.hpp"
#include "plan/shared_memory.hpp"
#include "plan/vector_cost.hpp"
#include "support/arithmetic.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

struct DrawTuning {
  int threads;
  int cluster;
  int registers;
};

// For each warp.
constexpr int spans_in_flight = 4;

DrawTuning draw_tuning_for(const Schedule& schedule, Regime regime) {
  const auto any_draw_may_set = [&](action::Draw::Argument filter) {
    return std::ranges::any_of(schedule.draws, [&](NodeId id) {
      return may_set(schedule.program, schedule.program.nodes[id], filter);
    });
  };
  // A top-k ends in one block, so a larger cluster would mostly wait, and 32 would take two waves.
  const bool selects = any_draw_may_set(action::Draw::top_k) || !schedule.kept.empty();
  if (regime == Regime::few_rows) return selects ? DrawTuning{256, 8, 80} : DrawTuning{256, 16, 64};
  // With clusters, few enough rows are at work that L2 still has them the second time.
  const bool revisits =
      schedule.revisits_row() || (any_draw_may_set(action::Draw::top_p) && !selects);
  return revisits ? DrawTuning{256, 4, selects ? 80 : 64} : DrawTuning{512, 1, 64};
}

class DrawPlanner {
 public:
  DrawPlanner(const Schedule& schedule, const Problem& problem)
      : schedule_(schedule), problem_(problem), choices_(problem.choices) {}

  KernelPlan plan() && {
    require_valid_choices(program_, problem_);
    require(choices_.storage != Storage::registers && choices_.rows_per_block.value_or(1) == 1 &&
                choices_.threads_per_row.value_or(warp_size) >= warp_size,
            "a row that is drawn from is streamed, by at least a warp in a block of its own");
    plan_.storage = Storage::streamed;
    choose_vectors();
    spread_row();
    choose_blocks_per_sm();
    return std::move(plan_);
  }

 private:
  void require(bool holds, std::string_view rule) const {
    if (!holds) reject("{}: {}", program_.name, rule);
  }

  // A span is the same columns in every row, so vectors cannot follow a row's address.
  void choose_vectors() {
    const int widest = widest_vector(program_, problem_);
    const bool is_aligned = alignment_for(problem_, widest) == Alignment::aligned;
    plan_.vector_width = choices_.vector_width.value_or(is_aligned ? widest : 1);
    plan_.alignment = alignment_for(problem_, plan_.vector_width);
    require(plan_.vector_width == 1 || plan_.alignment == Alignment::aligned,
            "a draw needs aligned rows, or vector_width 1");
    if (!is_aligned) plan_.because("Rows may start anywhere, so they move an element at a time.");
  }

  void spread_row() {
    const Domain& row = schedule_.domains.front();
    const std::int64_t spans = divide_up(row.cols, span_columns);
    const int most_warps = power_of_two_from(spans);
    plan_.threads_per_row = choices_.threads_per_row.value_or(
        std::max(std::min(tuning_.threads / warp_size, most_warps) * warp_size,
                 least_sieving_threads(schedule_)));
    require(plan_.threads_per_row >= least_sieving_threads(schedule_),
            "threads_per_row must be at least k / 16");

    const int warps = plan_.threads_per_row / warp_size;
    // A cluster's exchanges pay only if a block would have more than its warps can have in flight.
    const int blocks = power_of_two_from(divide_up(spans, warps * spans_in_flight));
    require(choices_.cluster.value_or(1) == 1 || can_share_row(),
            "what it does besides drawing needs cluster 1");
    plan_.cluster = choices_.cluster.value_or(
        can_share_row() ? std::min({blocks, tuning_.cluster, problem_.max_cluster}) : 1);

    while (!choices_.cluster && can_share_row() && plan_.cluster < problem_.max_cluster &&
           draw_bytes(schedule_, plan_) > problem_.target->shared_bytes_per_sm / 2) {
      plan_.cluster *= 2;
    }

    const int per_span =
        static_cast<int>(span_columns / warp_size) / vector_width_in(schedule_, row, plan_);
    const std::int64_t turns = divide_up(spans, warps * plan_.cluster);
    const int batch = std::max(1, spans_in_flight / VectorCost(schedule_, plan_).matrices);
    plan_.vectors_per_thread = choices_.vectors_per_thread.value_or(
        per_span * static_cast<int>(std::min<std::int64_t>(turns, batch)));
    plan_.tiles =
        divide_up(vectors_in(schedule_, row, plan_),
                  std::int64_t{plan_.threads_per_row} * plan_.cluster * plan_.vectors_per_thread);
    plan_.because("{} of {} share a row's {} of {} columns.", counted(plan_.cluster, "block"),
                  counted(warps, "warp"), counted(spans, "span"), span_columns);
  }

  // A selection leaves its winners to the first block, so it must be the last thing before the
  // stores, and those must be short. Anything else that is kept needs one block from the start.
  bool can_share_row() const {
    if (!schedule_.column_sums.empty()) return false;
    if (schedule_.kept.empty()) return true;
    const NodeId kept = schedule_.kept.front();
    const Node& node = program_.nodes[kept];
    if (schedule_.kept.size() > 1 || schedule_.stages.back().kept.empty() ||
        !node.is<action::Top>() || node.as<action::Top>().by)
      return false;
    const auto is_row = [&](const Domain* domain) { return domain == schedule_.domains.data(); };
    const auto is_of_row = [&](const Sweep& sweep) {
      return is_row(schedule_.domain_of(sweep.pass));
    };
    const auto works_on_row = [&](const Stage& stage) {
      return std::ranges::all_of(stage.sweeps, is_of_row) &&
             std::ranges::all_of(stage.draws, [&](NodeId id) {
               return is_row(schedule_.domain_of(schedule_.inner_passes.at(id)));
             });
    };
    return is_row(schedule_.domain_of(node.arguments[0])) && schedule_.scattered.empty() &&
           std::ranges::all_of(schedule_.stages, works_on_row) &&
           std::ranges::none_of(schedule_.epilogue, is_of_row);
  }

  void choose_blocks_per_sm() {
    const Target& target = *problem_.target;
    if (least_sieving_threads(schedule_) > 0) open_sieve(schedule_, problem_, plan_);
    const int registers = tuning_.registers + 16 * problem_.spills;
    const int fitting = std::min(target.resident_blocks(plan_.threads_per_row, registers),
                                 blocks_with_room(schedule_, plan_, target));
    plan_.blocks_per_sm = choices_.blocks_per_sm.value_or(std::max(fitting, 1));
    require_room(schedule_, plan_, target);
    require(target.register_budget(plan_.threads_per_row, plan_.blocks_per_sm) > 0,
            "an SM has no room for so many blocks");
  }

  const Schedule& schedule_;
  const Program& program_ = schedule_.program;
  const Problem& problem_;
  const PlanChoices& choices_;
  const DrawTuning tuning_ = draw_tuning_for(schedule_, problem_.regime);
  KernelPlan plan_;
};

}  // namespace

KernelPlan plan_draw(const Schedule& schedule, const Problem& problem) {
  return DrawPlanner(schedule, problem).plan();
}

}  // namespace rowjit::detail
