// Decides how a program's row is spread over threads. A pure function of its arguments.
#pragma once

#include <cstdint>

#include "plan/target.hpp"
#include "plan/tuning.hpp"
#include "rowjit/plan.hpp"
#include "schedule/schedule.hpp"

namespace rowjit::detail {

// After a spill, so many plans keep their shape and only shorten the stretches between fences.
constexpr int fencing_replans = 2;

// All that a plan depends on besides the schedule.
struct Problem {
  std::int64_t cols = 1;
  Alignment alignment = Alignment::aligned;
  Regime regime = Regime::many_rows;
  const Target* target = &default_target();
  int max_cluster = target->max_cluster;  // lower on a GPU that cannot schedule the largest
  int spills = 0;  // how many earlier plans for this problem ran out of registers
  PlanChoices choices{};
  bool batch_invariant = false;
  std::int64_t least_cols = 0;  // unless this is 0, the rows have from so many up to `cols`

  bool operator==(const Problem&) const = default;
};

// A plan, with the details that follow from it. Nobody pins those, so they can change freely.
struct KernelPlan : Plan {
  bool holds_columns = false;  // per-column inputs are loaded with the row, not at their use
  bool locates_early = false;  // the outputs' addresses are found before the exchange
  int stashed_tiles = 0;       // of a streamed row, that wait in shared memory and are read once

  // Each row has L2 fetch this many of the matrix inputs of a later row. That is its seat's next if
  // the block takes row after row, and otherwise the one at the distance.
  int prefetched_inputs = 0;
  int prefetch_distance = 0;
  enum class Prefetch : std::uint8_t { before_loads, after_loads, before_stores } prefetch{};

  // Where a block whose rows need no barrier has one anyway.
  enum class Meeting : std::uint8_t { none, in_exchange, after_row } meeting = Meeting::none;

  // How a row's threads find the top of a whole row. A few lanes always take a group by themselves.
  enum class Selecting : std::uint8_t { by_teams, within_warp, by_sieve } selecting{};
  int room_for_maxima = 0;  // of a sieve's groups, in shared memory

  bool sieves() const { return selecting == Selecting::by_sieve; }

  bool selects_together(const Node& node) const {
    return selecting != Selecting::by_teams && node.is<action::Top>() && !node.as<action::Top>().by;
  }

  // As in templates/rowjit/tile.cuh.
  bool is_piecewise() const { return alignment == Alignment::unaligned && vector_width > 1; }
  bool is_realigned = false;
  std::int64_t least_cols = 0;
  int margin = 0;
  int fenced_vectors = 4;

  bool is_invariant = false;
};

// Throws if the choices cannot work.
KernelPlan make_plan(const Schedule& schedule, const Problem& problem);

inline int threads_per_block(const Plan& plan) {
  return plan.threads_per_row * plan.rows_per_block;
}

}  // namespace rowjit::detail
