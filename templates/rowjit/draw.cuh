// Draws a column from the softmax of a row, among those that its filters leave.
//
// A row with a top-k of up to 1,024 draws from its sorted winners. Any other runs races, above a
// floor if min-p or top-k sets one. Top-p then needs no cut: the next race is run above the
// candidate, and so finds the mass before it. If that is too much, its winner is the next
// candidate. Whichever is accepted has the distribution of the nucleus.
//
// src/reference/draw.cpp takes the same steps.
#pragma once

#include "rowjit/cutoff.cuh"
#include "rowjit/races.cuh"
#include "rowjit/shortlist.cuh"

namespace rowjit::device {

// Gives a random column, or else the last that the filters leave, if there are any. That is -1 for
// a row that has a NaN, or only -inf. All of the row's threads must call it. It has dynamic shared
// memory from `Offset` bytes on.
template <bool IsRandom, u32 Offset, class Plan, class Values>
ROWJIT_DEVICE i64 choose_column(const Row<Plan>& row, Filters filters, Random random,
                                Values values) {
  using Best = Shortlist<Plan, Offset, Values>;
  using RowSpans = Spans<Plan, Offset, Values>;
  const bool has_top_k = filters.has_top_k(Plan::cols);
  const bool is_listed = has_top_k && filters.top_k <= Best::most && !filters.is_greedy();

  u64 whole_mass = 0;
  if (!is_listed || (filters.is_joint && filters.has_top_p())) {
    const RowSpans spans(row, values);
    if (has_top_k || !IsRandom) Cutoff<Plan, RowSpans>::open();
    Races<Plan, RowSpans> races(spans, filters, random);
    Key candidate = races.first();
    const float max = races.max();
    if (!(max > -infinity())) return -1;
    if (filters.is_greedy() || max == infinity()) return candidate.column();
    const bool has_floor = has_top_k || filters.has_min_p();
    if (!has_floor && !filters.has_top_p()) return IsRandom ? candidate.column() : -1;
    if (filters.is_joint && (is_listed || !IsRandom))
      whole_mass = races.above({max, 0}, 1).whole_mass;

    if (!is_listed) {
      Cutoff<Plan, RowSpans> cutoff(spans, filters.scale(), max);
      Edge floor = filters.floor_for(max);
      if (has_top_k) floor = Edge::after(cutoff.by_count(floor, static_cast<u32>(filters.top_k)));
      if constexpr (!IsRandom) {
        const auto nucleus_of = [&](u64 left) {
          return filters.nucleus_of(filters.is_joint ? whole_mass : left);
        };
        return cutoff.by_mass(floor, nucleus_of).column();
      }
      // The first race's winner will do only if there is no floor.
      if (!has_floor) floor = Edge::before(candidate);
      u64 nucleus = 0;
#pragma unroll 1
      for (u32 attempt = 1;; ++attempt) {
        const Race race = races.above(floor, attempt);
        if (attempt == 1)
          nucleus =
              filters.nucleus_of(has_floor && !filters.is_joint ? race.mass : race.whole_mass);
        if ((attempt > 1 || !has_floor) && race.mass < nucleus) return candidate.column();
        candidate = race.winner.key;
        if (!filters.has_top_p()) return candidate.column();
        floor = Edge::before(candidate);
      }
    }
  }
  const u32 luck = random.words(0, 1).element[2];
  return Best::template choose<IsRandom>(row, values, filters, whole_mass, luck);
}

template <u32 Offset, class Plan, class Values>
ROWJIT_DEVICE i64 draw(const Row<Plan>& row, Filters filters, Random random, Values values) {
  return choose_column<true, Offset>(row, filters, random, values);
}

template <u32 Offset, class Plan, class Values>
ROWJIT_DEVICE i64 last_kept(const Row<Plan>& row, Filters filters, Values values) {
  return choose_column<false, Offset>(row, filters, {}, values);
}

}  // namespace rowjit::device
