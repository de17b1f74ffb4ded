// Draws a column from the softmax of a row, among those that its filters leave.
//
// The spans race: each has an exponential random time, divided by its mass, and the first to arrive
// picks one of its columns by their masses. That takes one read and one exchange.
//
// Min-p and top-k set a floor, and the race is run again above it. Top-p needs no cut: the next
// race is run above the candidate, and so finds the mass before it. If that is too much, its winner
// is the next candidate. Whichever is accepted has the distribution of the nucleus.
//
// src/reference/draw.cpp takes the same steps.
#pragma once

#include "rowjit/cutoff.cuh"
#include "rowjit/random.cuh"

namespace rowjit::device {

// Whatever they hold has a meaning, since they come from the device unchecked.
struct Filters {
  float temperature = 1;
  i64 top_k = 0;
  float top_p = 1;
  float min_p = 0;
  bool is_joint = false;  // top-p goes by the mass of the whole row, and not of what is left
};

// The leader of a race. Of equal scores, the lower column wins.
struct Candidate {
  u64 score = 0;
  Key key;

  ROWJIT_DEVICE Candidate of_warp() const {
    const u64 best = warp_max(score);
    const u32 low = ptx::warp_max(score == best ? key.low : 0);
    return {best, {low, ptx::warp_max(score == best && key.low == low ? key.order : 0)}};
  }
};

struct FirstRace {
  Candidate winner;
  u32 max = 0;        // as an order
  u32 least_max = 0;  // as an order, inverted

  ROWJIT_DEVICE FirstRace of_warp() const {
    return {winner.of_warp(), ptx::warp_max(max), ptx::warp_max(least_max)};
  }
};

struct Race {
  Candidate winner;
  u64 mass = 0;  // of all that ran
  u64 whole_mass = 0;

  ROWJIT_DEVICE Race of_warp() const {
    return {winner.of_warp(), warp_sum(mass), warp_sum(whole_mass)};
  }
};

// All of the row's threads must construct it, and call one of its two functions. Both give -1 for a
// row that has a NaN, or only -inf. `Id` tells a kernel's draws apart.
template <class Plan, u32 Id, u32 Offset, class Values>
class Draw {
 public:
  ROWJIT_DEVICE Draw(const Row<Plan>& row, Filters filters, Values values)
      : spans_(row, values), filters_(filters) {
    if (ptx::thread_index() == 0) {
      if (has_filters()) Cuts::open();
      if constexpr (Plan::cluster > 1) {
        Rounds<Plan, Draw, FirstRace>::open();
        if (has_filters()) Rounds<Plan, Draw, Race>::open();
      }
    }
    if constexpr (Plan::cluster > 1) ptx::cluster_arrive();
  }

  ROWJIT_DEVICE i64 token(Random random) {
    Key candidate = read_row(random);
    if (!(max_ > -infinity())) return -1;
    if (is_greedy(max_) || !has_filters()) return candidate.column();

    Cuts cuts(spans_, {scale_, max_, least_max_});
    Edge floor = floor_of(cuts);
    // A candidate of the first race will do only if that had no floor.
    bool has_candidate = !has_top_k() && !has_min_p();
    u64 whole = 0;
    if (has_candidate) floor = edge_at(candidate);
#pragma unroll 1
    for (u32 attempt = 1;; ++attempt) {
      const Race race = race_above(floor, random, attempt);
      if (attempt == 1) whole = has_candidate || filters_.is_joint ? race.whole_mass : race.mass;
      if (has_candidate && race.mass < nucleus_of(whole)) break;
      candidate = race.winner.key;
      if (!has_top_p()) break;
      has_candidate = true;
      floor = edge_at(candidate);
    }
    return candidate.column();
  }

  // The last column in the row's order that the filters leave.
  ROWJIT_DEVICE i64 last_kept() {
    const Key best = read_row({});
    if (!(max_ > -infinity()) || (!is_greedy(max_) && !has_filters())) return -1;
    if (is_greedy(max_)) return best.column();

    Cuts cuts(spans_, {scale_, max_, least_max_});
    const Edge floor = floor_of(cuts);
    if (has_top_k() && !has_top_p()) return floor.column - 1;
    const u64 whole = filters_.is_joint ? race_above({max_, 0}, {}, 1).whole_mass : 0;
    const auto nucleus = [&](const Tally& left) {
      return has_top_p() ? nucleus_of(filters_.is_joint ? whole : left.mass) : ~u64{0};
    };
    return cuts.by_mass(floor, nucleus).column();
  }

 private:
  using RowSpans = Spans<Plan, Offset, Values>;
  using Cuts = Cutoff<Plan, Draw, RowSpans>;

  // The best of the spans that a lane looks after.
  struct Entry {
    u64 score = 0;
    u32 turn = 0;
    u32 luck = 0;  // picks its column
  };

  ROWJIT_DEVICE bool has_top_k() const { return filters_.top_k > 0 && filters_.top_k < Plan::cols; }
  ROWJIT_DEVICE bool has_top_p() const { return filters_.top_p < 1; }
  ROWJIT_DEVICE bool has_min_p() const { return filters_.min_p > 0; }
  ROWJIT_DEVICE bool has_filters() const { return has_top_k() || has_top_p() || has_min_p(); }

  ROWJIT_DEVICE bool is_greedy(float max) const {
    return !(filters_.temperature > 0) || filters_.top_k == 1 || filters_.top_p <= 0 ||
           max == infinity();
  }

  static ROWJIT_DEVICE Edge edge_at(Key key) {
    return {key.value(), static_cast<u32>(key.column())};
  }

  // At least 1, so the best column always stays.
  ROWJIT_DEVICE u64 nucleus_of(u64 mass) const {
    const double share = static_cast<double>(mass) * filters_.top_p;
    const auto whole = static_cast<u64>(share);
    return whole + (static_cast<double>(whole) < share ? 1 : 0);
  }

  ROWJIT_DEVICE Edge floor_of(Cuts& cuts) const {
    Edge floor{-infinity(), 0};
    if (has_min_p()) {
      const float gap = divide(log2(minimum(filters_.min_p, 1.0F)), scale_.rate);
      const float least = maximum(max_ + gap, -largest_float);
      floor = {least, least - max_ < gap ? 0 : Plan::cols};
    }
    if (!has_top_k()) return floor;
    const Edge last = edge_at(cuts.by_count(floor, static_cast<u32>(filters_.top_k)));
    return {last.value, last.column + 1};
  }

  // The first race, which also leaves each span's summary.
  ROWJIT_DEVICE Key read_row(Random random) {
    FirstRace own;
    Entry best;
    const auto visit = [&](const RowSpans::Share& share) {
      const float max = Key{0, ptx::warp_max(Key::order_of(Max::of(share.values)))}.value();
      u32 mass = 0;
#pragma unroll
      for (const float value : share.values.element) mass += scale_.in_span(value, max);
      mass = ptx::warp_sum(mass);
      if (RowSpans::looks_after(share.turn)) spans_[share.turn] = {max, mass};
    };
    const auto finish = [&](u32 turn) {
      const auto [max, mass] = spans_[turn];
      if (max == -infinity()) return;
      const u32 order = Key::order_of(max);
      own.max = order > own.max ? order : own.max;
      own.least_max = ~order > own.least_max ? ~order : own.least_max;
      enter(best, turn, mass, random, 0);
    };
    spans_.sweep([](u32 /*turn*/) { return true; }, visit, finish);

    own = {winner_of(best, {-infinity(), 0}), ptx::warp_max(own.max), ptx::warp_max(own.least_max)};
    const FirstRace all =
        Rounds<Plan, Draw, FirstRace>{}.all_reduce(own, [] { ptx::cluster_wait(); });
    max_ = Key{0, all.max}.value();
    least_max_ = Key{0, ~all.least_max}.value();
    return all.winner.key;
  }

  ROWJIT_DEVICE Race race_above(Edge floor, Random random, u32 attempt) {
    Race own;
    Entry best;
    u32 own_mass = 0;
    const auto wants = [&](u32 turn) {
      const auto [max, mass] = spans_[turn];
      own.whole_mass += scale_.in_row(mass, max, max_);
      return floor.is_below(max, RowSpans::number_of(turn) * span_columns);
    };
    const auto visit = [&](const RowSpans::Share& share) {
      if (share.is_repeat) return;
      const float max = spans_[share.turn].max;
      u32 mass = 0;
#pragma unroll
      for (u32 i = 0; i < RowSpans::per_lane; ++i) {
        const u32 each = scale_.in_span(share.values.element[i], max);
        mass += share.is_above(floor, i) ? each : 0;
      }
      mass = ptx::warp_sum(mass);
      if (RowSpans::looks_after(share.turn)) own_mass = mass;
    };
    const auto finish = [&](u32 turn) {
      own.mass += scale_.in_row(own_mass, spans_[turn].max, max_);
      if (own_mass > 0) enter(best, turn, own_mass, random, attempt);
    };
    spans_.sweep(wants, visit, finish);
    return races_.all_reduce(
        {winner_of(best, floor), warp_sum(own.mass), warp_sum(own.whole_mass)});
  }

  // A score is the logarithm of mass over time, in fixed point, which leaves the noise its digits
  // beside a large maximum. Two maxima that are larger still are too far apart for noise to count,
  // so their bits will do.
  ROWJIT_DEVICE void enter(Entry& best, u32 turn, u32 mass, Random random, u32 attempt) const {
    const float max = spans_[turn].max;
    const auto [word] = random.words(RowSpans::number_of(turn), attempt + 1);
    const double level = static_cast<double>(max) * scale_.rate * 0x1p22;
    const i64 far = (i64{1} << 53) + (i64{ptx::as_bits(abs(max))} << 29);
    const bool is_near = level > -0x1p52 && level < 0x1p52 && !is_greedy(max);
    i64 score = is_near ? static_cast<i64>(level) : max < 0 ? -far : far;
    if (!is_greedy(max)) {
      const float fraction = fmaf(static_cast<float>(word[0]), 0x1p-32F, 0x1p-33F);
      const float time = -log1p(-minimum(fraction, 1 - 0x1p-24F));
      score += to_integer(ptx::log2(divide(static_cast<float>(mass) * 0x1p-23F, time)) * 0x1p22F);
    }
    const u64 positive = score + (i64{1} << 62);
    if (positive > best.score) best = {positive, turn, word[1]};
  }

  // The column of the warp's best span at which the masses add up to more than its luck asks.
  ROWJIT_DEVICE Candidate winner_of(Entry own, Edge floor) const {
    const u64 score = warp_max(own.score);
    if (score == 0) return {};
    const u32 turn = ~ptx::warp_max(own.score == score ? ~own.turn : 0);
    const u32 luck = ptx::warp_max(own.score == score && own.turn == turn ? own.luck : 0);
    const u32 first =
        RowSpans::number_of(turn) * span_columns + RowSpans::lane() * RowSpans::per_lane;
    const auto values = spans_.neighbours(first);
    ptx::warp_barrier();
    const float max = spans_[turn].max;

    u32 masses[RowSpans::per_lane];
    u32 sum = 0;
#pragma unroll
    for (u32 i = 0; i < RowSpans::per_lane; ++i) {
      const float value = values.element[i];
      const u32 mass = is_greedy(max) ? (value == max ? 1 : 0) : scale_.in_span(value, max);
      masses[i] = floor.is_below(value, first + i) ? mass : 0;
      sum += masses[i];
    }
    const u32 target = is_greedy(max) ? 0 : ptx::multiply_high(luck, ptx::warp_sum(sum));
    u32 left = target - warp_sum_before(sum);
    Edge chosen{0, ~0U};
#pragma unroll
    for (u32 i = 0; i < RowSpans::per_lane; left -= masses[i++]) {
      if (left < masses[i]) chosen = {values.element[i], first + i};
    }
    const u32 low = ~chosen.column;
    return {score, {ptx::warp_max(low), ptx::warp_max(low != 0 ? Key::order_of(chosen.value) : 0)}};
  }

  const RowSpans spans_;
  const Filters filters_;
  const Scale scale_ = Scale::of(filters_.temperature);
  Rounds<Plan, Draw, Race> races_;
  float max_ = 0;
  float least_max_ = 0;
};

template <u32 Id, u32 Offset, class Plan, class Values>
ROWJIT_DEVICE i64 draw(const Row<Plan>& row, Filters filters, Random random, Values values) {
  return Draw<Plan, Id, Offset, Values>(row, filters, values).token(random);
}

template <u32 Id, u32 Offset, class Plan, class Values>
ROWJIT_DEVICE i64 last_kept(const Row<Plan>& row, Filters filters, Values values) {
  return Draw<Plan, Id, Offset, Values>(row, filters, values).last_kept();
}

}  // namespace rowjit::device
