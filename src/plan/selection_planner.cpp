#include "plan/selection_planner.hpp"

#include <algorithm>

#include "call/binding.hpp"
#include "plan/choices.hpp"
#include "plan/domains.hpp"
#include "plan/intensity.hpp"
#include "plan/shared_memory.hpp"
#include "plan/sieve.hpp"
#include "plan/vector_cost.hpp"
#include "support/arithmetic.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// The radix select counts them in 16 bits.
constexpr int most_maxima_of_any_plan = 32768;

// So many winners wait in a thread's registers while they change places.
constexpr int most_winners_per_thread = 16;

// Picking one by one visits each of a thread's keys k times, and they take two registers each.
constexpr int most_held_keys = 32;

// One of 16 is an eighth quicker for one row, but 32 of them take two waves.
constexpr int largest_default_cluster = 8;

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
    require(threads >= k_, "threads_per_row must be at least k");
    require(threads <= warp_size && choices_.cluster.value_or(1) == 1,
            "storage in registers keeps a row within a warp");
    require(plan_.vectors_per_thread >= share &&
                plan_.vectors_per_thread * plan_.vector_width <= 2 * most_held_keys,
            "the threads must hold the whole row, with up to 64 elements each");
    require(threads_per_block(plan_) % warp_size == 0 &&
                threads_per_block(plan_) <= max_threads_per_block,
            "a block must have a multiple of 32 threads, up to 1024");
    plan_.because("{} hold a row, and pick its best {} one by one.", counted(threads, "thread"),
                  k_);
    registers_ = 2 * plan_.vectors_per_thread * plan_.vector_width + 40 +
                 (schedule_.revisits_row() ? plan_.vectors_per_thread * cost_.registers : 0);
  }

  void spread_over_blocks() {
    require(choices_.rows_per_block.value_or(1) == 1, "a streamed row has a block to itself");
    const int wanted_vectors = plan_.vectors_per_thread = choices_.vectors_per_thread.value_or(
        std::max(1, (plan_.vector_width == 1 ? 16 : 8) / cost_.matrices));
    open_sieve(schedule_, problem_, plan_);

    // With few rows, only the time of one block counts.
    const bool is_few = problem_.regime == Regime::few_rows;
    const std::int64_t maxima = most_maxima(schedule_, plan_);
    const int for_row = std::min(power_of_two_from(divide_up(vectors_, wanted_vectors)), 256);
    const int for_maxima = std::min(power_of_two_from(maxima / (is_few ? 12 : 32)), 1024);
    const int threads = plan_.threads_per_row = choices_.threads_per_row.value_or(
        std::max({for_row, for_maxima, least_sieving_threads(schedule_), 64}));
    require(threads >= warp_size, "a streamed row needs at least 32 threads");
    require(threads * most_winners_per_thread >= k_, "threads_per_row must be at least k / 16");

    require(choices_.cluster.value_or(1) == 1 || ends_in_one_block(),
            "its work after the selection needs cluster 1");
    const std::int64_t tile = std::int64_t{threads} * wanted_vectors;
    const int blocks =
        is_few && ends_in_one_block() ? power_of_two_from(divide_up(vectors_, tile)) : 1;
    plan_.cluster = choices_.cluster.value_or(
        std::min({blocks, largest_default_cluster, 4096 / threads, problem_.max_cluster}));
    plan_.tiles = divide_up(vectors_, tile * plan_.cluster);
    plan_.because(
        "{} of {} read a row, and keep the {} best of its groups of columns to read again.",
        counted(plan_.cluster, "block"), counted(threads, "thread"), k_);
    registers_ = std::max(4, cost_.registers) * wanted_vectors + 32;
    // The sieve works on all the vectors that it has in flight at once.
    if (schedule_.stages.size() > 1) registers_ += is_long_winded(schedule_) ? 56 : 16;
  }

  // Only the first block of a cluster gets the winners, so all else must be on those.
  bool ends_in_one_block() const {
    const auto& domains = schedule_.domains;
    return schedule_.kept.size() == 1 && schedule_.stages.front().reductions.empty() &&
           !schedule_.sums.any() && domains.front().cols == largest_.cols && domains.size() <= 2 &&
           (domains.front().cols == k_
                ? k_ <= plan_.threads_per_row
                : (domains.front().passes == 1 && domains.back().cols == k_));
  }

  void choose_register_budget() {
    const Target& target = *problem_.target;
    const int threads = threads_per_block(plan_);
    const int with_maxima = blocks_with_room(schedule_, plan_, target);
    const int fitting = target.resident_blocks(threads, registers_ + 8 * problem_.spills);
    plan_.blocks_per_sm =
        choices_.blocks_per_sm.value_or(std::max(std::min(fitting, with_maxima), 1));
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

int least_sieving_threads(const Schedule& schedule) {
  const int k = Largest(schedule).k;
  return k == 0 ? 0 : power_of_two_from(divide_up(k, most_winners_per_thread));
}

void open_sieve(const Schedule& schedule, const Problem& problem, KernelPlan& plan) {
  plan.selecting = KernelPlan::Selecting::by_sieve;
  const std::int64_t room =
      problem.target->shared_bytes_per_sm / problem.choices.blocks_per_sm.value_or(1) -
      column_sum_bytes(schedule, plan) - kept_bytes(schedule, plan) - draw_bytes(schedule, plan);
  plan.room_for_maxima =
      static_cast<int>(std::min<std::int64_t>(most_maxima_of_any_plan, room / 4));
}

bool is_led_by_selection(const Schedule& schedule) {
  const Largest largest(schedule);
  return largest.k > 0 &&
         (!largest.fits_warp(largest.cols) || largest.fits_warp(schedule.domains.front().cols));
}

}  // namespace rowjit::detail
