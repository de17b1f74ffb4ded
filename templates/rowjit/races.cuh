// Draws a column from the softmax of a row, or of its part above a floor.
//
// The spans race: each has an exponential random time, divided by its mass, and the first to arrive
// picks one of its columns by their masses. That takes one read and one exchange.
#pragma once

#include "rowjit/random.cuh"
#include "rowjit/rounds.cuh"
#include "rowjit/spans.cuh"

namespace rowjit::device {

// The leader of a race. Of equal scores, the lower column wins.
struct Candidate {
  u64 score = 0;
  Key key;

  ROWJIT_DEVICE Candidate of_warp() const {
    const u64 best = warp_max(score);
    const u32 low = ptx::warp_max(score == best ? key.low : 0);
    return {best, {low, ptx::warp_max(key.low == low ? key.order : 0)}};
  }
};

struct FirstRace {
  Candidate winner;
  u64 max = 0;  // as an order

  ROWJIT_DEVICE FirstRace of_warp() const {
    return {winner.of_warp(), ptx::warp_max(static_cast<u32>(max))};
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

// All of the row's threads must construct it, and call `first` and then `above` at will.
template <class Plan, class RowSpans>
class Races {
 public:
  ROWJIT_DEVICE Races(const RowSpans& spans, Filters filters, Random random)
      : spans_(spans), scale_(filters.scale()), is_greedy_(filters.is_greedy()), random_(random) {
    if constexpr (Plan::cluster > 1) {
      if (ptx::thread_index() == 0) {
        first_.open();
        later_.open();
      }
      ptx::cluster_arrive();
    }
  }

  // It leaves the summary of each span.
  ROWJIT_DEVICE Key first() {
    const auto visit = [&](const RowSpans::Share& share) {
      const float max = Key{0, ptx::warp_max(Key::order_of(Max::of(share.values)))}.value();
      u32 mass = 0;
#pragma unroll
      for (const float value : share.values.element) mass += scale_.in_span(value, max);
      mass = ptx::warp_sum(mass);
      if (RowSpans::lane() == 0) spans_[share.span] = {max, mass, mass};
    };
    spans_.sweep([](u32 /*span*/) { return true; }, visit);
    if constexpr (Plan::cluster > 1) ptx::cluster_wait();
    const FirstRace all = first_.all_reduce([&] {
      float max = -infinity();
      const Candidate winner = judge(
          {-infinity(), 0}, 0, [&](auto span, bool /*runs*/) { max = maximum(max, span.max); });
      return FirstRace{winner, ptx::warp_max(Key::order_of(max))};
    });
    max_ = Key{0, static_cast<u32>(all.max)}.value();
    return all.winner.key;
  }

  ROWJIT_DEVICE float max() const { return max_; }

  // Each attempt, from 1 on, has other random numbers.
  ROWJIT_DEVICE Race above(Edge floor, u32 attempt) {
    const auto visit = [&](const RowSpans::Share& share) {
      const float max = spans_[share.span].max;
      u32 mass = 0;
#pragma unroll
      for (u32 i = 0; i < RowSpans::per_lane; ++i) {
        const u32 each = scale_.in_span(share.values.element[i], max);
        if (share.is_above(floor, i)) mass += each;
      }
      mass = ptx::warp_sum(mass);
      if (RowSpans::lane() == 0) spans_[share.span].running_mass = mass;
    };
    spans_.sweep([&](u32 span) { return spans_.reaches(span, floor); }, visit);
    return later_.all_reduce([&] {
      Race own;
      own.winner = judge(floor, attempt, [&](auto span, bool runs) {
        own.mass += scale_.in_row(span.max, max_, runs ? span.running_mass : 0);
        own.whole_mass += scale_.in_row(span.max, max_, span.mass);
      });
      return Race{own.winner, warp_sum(own.mass), warp_sum(own.whole_mass)};
    });
  }

 private:
  // A judge has a lane for each span, if there can be enough of them.
  static constexpr u32 judges =
      smaller((RowSpans::in_block - 1) / warp_size + 1,
              smaller(Plan::threads_per_row / warp_size, warp_size / Plan::cluster));

  ROWJIT_DEVICE bool is_greedy(float max) const { return is_greedy_ || max == infinity(); }

  // The winner among this warp's part of the block's spans. `note(summary, runs)` sees each.
  template <class Note>
  ROWJIT_DEVICE Candidate judge(Edge floor, u32 attempt, Note note) const {
    u64 own_score = 0;
    u32 own_span = 0;
    u32 own_luck = 0;
#pragma unroll 1
    for (u32 first = 0; first < RowSpans::in_block; first += judges * warp_size) {
      const u32 span = first + ptx::thread_index();
      if (!RowSpans::exists(span)) break;
      const auto summary = spans_[span];
      const bool runs = spans_.reaches(span, floor);
      note(summary, runs);
      const auto [word] = random_.words(RowSpans::number_of(span), attempt + 1);
      const u64 score = score_of(summary.max, summary.running_mass, word[0]);
      if (!runs || summary.running_mass == 0 || score <= own_score) continue;
      own_score = score;
      own_span = span;
      own_luck = word[1];
    }
    const u64 score = warp_max(own_score);
    if (score == 0) return {};
    const u32 span = ~ptx::warp_max(own_score == score ? ~own_span : 0);
    return {score, column_in(span, floor, ptx::warp_max(own_span == span ? own_luck : 0))};
  }

  // The logarithm of mass over time, in fixed point, which leaves the noise its digits beside a
  // large maximum. Maxima that are larger still are too far apart for noise to count, so their bits
  // will do.
  ROWJIT_DEVICE u64 score_of(float max, u32 mass, u32 word) const {
    const double level = static_cast<double>(max) * (static_cast<double>(scale_.rate) * 0x1p22);
    const i64 far = (i64{1} << 53) + (i64{ptx::as_bits(abs(max))} << 29);
    const bool is_near = (level > -0x1p52) & (level < 0x1p52) & !is_greedy_;
    const float fraction = fmaf(static_cast<float>(word), 0x1p-32F, 0x1p-33F);
    const float time = -log1p(-minimum(fraction, 1 - 0x1p-24F));
    const float speed = times(static_cast<float>(mass), ptx::approximate_reciprocal(time));
    const i64 noise = is_greedy(max) ? 0 : to_integer(ptx::log2(speed * 0x1p-23F) * 0x1p22F);
    return (i64{1} << 62) + (is_near ? static_cast<i64>(level) : max < 0 ? -far : far) + noise;
  }

  // The column at which a span's masses add up to more than the share `luck` of them all.
  ROWJIT_DEVICE Key column_in(u32 span, Edge floor, u32 luck) const {
    const u32 first =
        RowSpans::number_of(span) * span_columns + RowSpans::lane() * RowSpans::per_lane;
    const auto values = spans_.neighbours(first);
    const auto summary = spans_[span];
    const bool takes_first = is_greedy(summary.max);
    u32 masses[RowSpans::per_lane];
    u32 sum = 0;
#pragma unroll
    for (u32 i = 0; i < RowSpans::per_lane; ++i) {
      const float value = values.element[i];
      const u32 mass = scale_.in_span(value, summary.max);
      masses[i] = takes_first ? value == summary.max : floor.is_below(value, first + i) ? mass : 0;
      sum += masses[i];
    }
    const u32 target = takes_first ? 0 : ptx::multiply_high(luck, summary.running_mass);
    u32 left = target - warp_sum_before(sum);
    Edge chosen{0, ~0U};
#pragma unroll
    for (u32 i = 0; i < RowSpans::per_lane; left -= masses[i++]) {
      if (left < masses[i]) chosen = {values.element[i], first + i};
    }
    const u32 low = ~chosen.column;
    return {ptx::warp_max(low), ptx::warp_max(low != 0 ? Key::order_of(chosen.value) : 0)};
  }

  const RowSpans& spans_;
  const Scale scale_;
  const bool is_greedy_;
  const Random random_;
  Rounds<Plan, judges, Races, FirstRace> first_;
  Rounds<Plan, judges, Races, Race> later_;
  float max_ = 0;
};

}  // namespace rowjit::device
