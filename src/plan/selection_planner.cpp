#include "plan/selection_planner.hpp"

#include <algorithm>
#include <bit>

#include "call/binding.hpp"
#include "plan/choices.hpp"
#include "plan/domains.hpp"
#include "plan/shared_memory.hpp"
#include "plan/vector_cost.hpp"
#include "support/arithmetic.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// Far more than are left when a full list has been narrowed down.
constexpr int shortest_list = 1024;

// Picking one by one visits each of a thread's keys k times, and they take two registers each.
constexpr int most_held_keys = 32;

// That the first block of a cluster has room to receive.
constexpr int most_sent_keys = 4096;

// Merging more takes as long as the cluster saves.
constexpr int most_winners_to_merge = 256;

// One of 16 is an eighth quicker for one row, but 32 of them take two waves.
constexpr int largest_default_cluster = 8;

int power_of_two_from(std::int64_t value) {
  return static_cast<int>(std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(value, 1 << 20)));
}

// The most winners and the longest row among a program's selections of whole rows.
struct Largest {
  explicit Largest(const Schedule& schedule) {
    for (const NodeId id : schedule.kept) {
      const Node& node = schedule.program.nodes[id];
      if (!node.is<action::Top>() || node.as<action::Top>().by) continue;
      k = std::max(k, node.as<action::Top>().k);
      cols = std::max(cols, schedule.width_of(node.arguments[0]));
    }
  }

  bool fits_warp(std::int64_t row) const {
    return k <= warp_size && row <= warp_size * most_held_keys;
  }

  int k = 0;
  std::int64_t cols = 0;
};

class SelectionPlanner {
 public:
  SelectionPlanner(const Schedule& schedule, const Problem& problem)
      : schedule_(schedule), problem_(problem), choices_(problem.choices) {}

  KernelPlan plan() && {
    require_enough_columns(program_.name, k_, largest_.cols);
    require_valid_choices(program_, problem_);
    plan_.vector_width = choices_.vector_width.value_or(widest_vector(program_, problem_));
    plan_.alignment = alignment_for(problem_, plan_.vector_width);
    vectors_ = vectors_in(schedule_, schedule_.domains.front(), plan_);
    cost_ = VectorCost(schedule_, plan_);

    const bool fits_warp = largest_.fits_warp(schedule_.domains.front().cols);
    const bool is_pinned_wider = choices_.cluster > 1 || choices_.threads_per_row > warp_size;
    plan_.storage = choices_.storage.value_or(fits_warp && !is_pinned_wider ? Storage::registers
                                                                            : Storage::streamed);
    require(plan_.storage == Storage::streamed || fits_warp,
            "storage in registers needs k up to 32, and up to 1024 columns");
    if (plan_.storage == Storage::registers) {
      spread_within_warp();
    } else {
      spread_over_blocks();
    }
    require(plan_.threads_per_row >= k_, "threads_per_row must be at least k");
    choose_register_budget();
    return std::move(plan_);
  }

 private:
  void require(bool holds, std::string_view rule) const {
    if (!holds) reject("{}: {}", program_.name, rule);
  }

  void spread_within_warp() {
    plan_.selecting = KernelPlan::Selecting::within_warp;
    const int threads = plan_.threads_per_row = choices_.threads_per_row.value_or(
        std::min(power_of_two_from(std::max<std::int64_t>(vectors_, k_)), warp_size));
    plan_.rows_per_block = choices_.rows_per_block.value_or(128 / std::min(threads, warp_size));
    const auto share = static_cast<int>(divide_up(vectors_, threads));
    plan_.vectors_per_thread = choices_.vectors_per_thread.value_or(share);
    require(threads <= warp_size && choices_.cluster.value_or(1) == 1,
            "storage in registers keeps a row within a warp");
    require(plan_.vectors_per_thread >= share &&
                plan_.vectors_per_thread * plan_.vector_width <= 2 * most_held_keys,
            "the threads must hold the whole row, with up to 64 elements each");
    require(threads_per_block(plan_) % warp_size == 0 &&
                threads_per_block(plan_) <= max_threads_per_block,
            "a block must have a multiple of 32 threads, up to 1024");
    plan_.reasons.push_back(formatted("{} hold a row, and pick its best {} one by one.",
                                      counted(threads, "thread"), k_));
    registers_ = 2 * plan_.vectors_per_thread * plan_.vector_width + 40 +
                 (schedule_.revisits_row() ? plan_.vectors_per_thread * cost_.registers : 0);
  }

  // With four threads or more for each winner, about two elements for each clear the bar.
  void spread_over_blocks() {
    require(choices_.rows_per_block.value_or(1) == 1, "a streamed row has a block to itself");
    plan_.selecting = KernelPlan::Selecting::by_shortlist;
    const int of_one_matrix = plan_.vector_width == 1 ? 16 : std::min(8, 56 / plan_.vector_width);
    const int wanted_vectors =
        choices_.vectors_per_thread.value_or(std::max(1, of_one_matrix / cost_.matrices));
    // A thread has a word with a bit for each of its elements.
    require(wanted_vectors * plan_.vector_width < 64,
            "a thread can take fewer than 64 elements at a time");
    const int for_row = std::min(power_of_two_from(divide_up(vectors_, wanted_vectors)), 256);
    const int for_winners = std::min(power_of_two_from(2 * k_), max_threads_per_block);
    const int threads = plan_.threads_per_row =
        choices_.threads_per_row.value_or(std::max({for_row, for_winners, 64}));
    require(threads >= warp_size, "a streamed row needs at least 32 threads");

    require(choices_.cluster.value_or(1) == 1 || ends_in_one_block(),
            "its work after the selection needs cluster 1");
    const bool spreads =
        ends_in_one_block() && problem_.regime == Regime::few_rows && k_ <= most_winners_to_merge;
    const std::int64_t blocks =
        spreads ? divide_up(vectors_, std::int64_t{threads} * wanted_vectors) : 1;
    const auto most_blocks = static_cast<int>(std::bit_floor<unsigned>(most_sent_keys / k_));
    plan_.cluster = choices_.cluster.value_or(
        std::min({power_of_two_from(blocks), largest_default_cluster, problem_.max_cluster}));
    require(plan_.cluster <= most_blocks, "cluster times k must be at most 4096");

    const std::int64_t share = divide_up(vectors_, std::int64_t{threads} * plan_.cluster);
    plan_.tiles = divide_up(share, wanted_vectors);
    plan_.vectors_per_thread =
        choices_.vectors_per_thread.value_or(static_cast<int>(divide_up(share, plan_.tiles)));
    plan_.reasons.push_back(formatted("{} of {} go through a row in {}.",
                                      counted(plan_.cluster, "block"), counted(threads, "thread"),
                                      counted(plan_.tiles, "tile")));
    registers_ = std::max(4, cost_.registers) * plan_.vectors_per_thread + 32;
    plan_.listed_keys =
        power_of_two_from(std::max({shortest_list, 4 * threads, plan_.cluster * k_}));
    plan_.reasons.push_back(
        formatted("A block lists up to {} elements that may win.", plan_.listed_keys));
  }

  // Only the first block of a cluster gets the winners, so all else must be on those.
  bool ends_in_one_block() const {
    const auto& domains = schedule_.domains;
    return schedule_.kept.size() == 1 && schedule_.stages.front().reductions.empty() &&
           !schedule_.sums.any() && domains.front().cols == largest_.cols && domains.size() <= 2 &&
           (domains.front().cols == k_ ||
            (domains.front().passes == 1 && domains.back().cols == k_));
  }

  void choose_register_budget() {
    const Target& target = *problem_.target;
    const int threads = threads_per_block(plan_);
    const int with_list = blocks_with_room(schedule_, plan_, target);
    const int fitting = target.resident_blocks(threads, registers_ + 8 * problem_.spills);
    plan_.blocks_per_sm =
        choices_.blocks_per_sm.value_or(std::max(std::min(fitting, with_list), 1));
    require_room(schedule_, plan_, target);
    require(target.register_budget(threads, plan_.blocks_per_sm) > 0,
            "an SM has no room for so many blocks");
  }

  const Schedule& schedule_;
  const Program& program_ = schedule_.program;
  const Problem& problem_;
  const PlanChoices& choices_;
  const Largest largest_{schedule_};
  const int k_ = largest_.k;
  KernelPlan plan_;
  std::int64_t vectors_ = 0;
  VectorCost cost_;
  int registers_ = 0;
};

}  // namespace

KernelPlan plan_selection(const Schedule& schedule, const Problem& problem) {
  return SelectionPlanner(schedule, problem).plan();
}

bool is_led_by_selection(const Schedule& schedule) {
  const Largest largest(schedule);
  return largest.k > 0 &&
         (!largest.fits_warp(largest.cols) || largest.fits_warp(schedule.domains.front().cols));
}

}  // namespace rowjit::detail
