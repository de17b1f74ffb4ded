// Decides how a program's row is spread over threads. A pure function of its arguments.
#pragma once

#include <cstdint>

#include "call/operand_set.hpp"
#include "plan/target.hpp"
#include "plan/tuning.hpp"
#include "rowjit/plan.hpp"
#include "schedule/schedule.hpp"
#include "support/format.hpp"

namespace rowjit::detail {

// For each thread. These stay in L1, and mostly cost less than a roomier plan, with fewer blocks.
constexpr int harmless_spill_bytes = 32;

// After a larger spill, so many plans keep their shape and only shorten the stretches between
// fences.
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
  OperandSet strided{};         // among the program's operands

  bool operator==(const Problem&) const = default;
};

// A plan, with the details that follow from it. Nobody pins those, so they can change freely.
struct KernelPlan : Plan {
  template <class... Args>
  void because(fmt::format_string<Args...> format, Args&&... args) {
    reasons.push_back(formatted(format, std::forward<Args>(args)...));
  }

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
  bool is_piecewise() const {
    const Alignment from = in_slabs() ? Alignment::shifted : Alignment::unaligned;
    return alignment >= from && vector_width > 1;
  }
  bool is_realigned = false;

  // A word or less moves an element at a time even then, as indices do.
  bool realigns(const Operand& operand) const {
    const std::size_t bytes = size_of(operand.dtype.value());
    return is_realigned && operand.extent == Extent::matrix && bytes < 8 &&
           bytes * vector_width >= 8;
  }

  std::int64_t least_cols = 0;
  int margin = 0;
  int fenced_vectors = 4;

  bool is_invariant = false;
  bool numbers_rows = false;
  bool skips_rows = true;  // of which the program needs nothing, though it has to wait to know
  OperandSet strided{};

  // As in templates/rowjit/slab.cuh.
  struct Slabs {
    std::vector<std::size_t> panels{};  // their operands, with the inputs first
    int rounds = 1;
    int usual_bytes = 0;  // of all panels; each launch works out its own
    int most_bytes = 0;

    // All threads have loaded all inputs before any stores, so outputs can lie over them anyhow.
    bool frees_inputs = false;
  } slabs{};

  bool in_slabs() const { return !slabs.panels.empty(); }

  // Only a companion has these.
  bool is_spread = false;
  bool sums_in_strips = false;
};

// Throws if the choices cannot work.
KernelPlan make_plan(const Schedule& schedule, const Problem& problem);

inline int threads_per_block(const Plan& plan) {
  return plan.threads_per_row * plan.rows_per_block;
}

}  // namespace rowjit::detail
