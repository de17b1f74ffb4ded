// The filters come from a sort, so they check the device's search. The draws use their random
// numbers as templates/rowjit/draw.cuh does, so both give the same token.
#include "reference/draw.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/program.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

// Of a mass on the device, relative to it.
constexpr double mass_error = 4e-6;

// A span's masses are multiples of this share of its largest.
constexpr double mass_unit = 0x1p-23;

class SortedRow {
 public:
  SortedRow(const std::vector<Estimate>& logits, const DrawFilters& filters)
      : logits_(logits), filters_(filters), order_(logits.size()), ranks_(logits.size()) {
    for (const Estimate& x : logits) {
      has_nan_ |= std::isnan(x.value);
      if (x.value != -infinity || !x.is_bounded()) worst_error_ = std::max(worst_error_, x.error);
    }
    is_doubtful_ = worst_error_ == infinity || filters.top_k.error > 0;
    if (has_nan_) return;
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater(),
                             [&](std::size_t i) { return logits[i].value; });
    for (std::size_t rank = 0; rank < order_.size(); ++rank) ranks_[order_[rank]] = rank;
    while (!order_.empty() && logits[order_.back()].value == -infinity) order_.pop_back();
    if (!order_.empty() && !is_greedy()) apply_filters();
  }

  Estimate last_kept() {
    if (has_nan_ || order_.empty()) return result(-1);
    if (is_greedy()) return best();
    if (!has_top_k() && !has_top_p() && !has_min_p()) return result(-1);
    doubt_nucleus();
    return result(static_cast<double>(order_[nucleus_ - 1]));
  }

  Estimate draw(Random random) {
    if (has_nan_ || order_.empty()) return result(-1);
    if (is_greedy()) return best();
    if (has_top_k() && filters_.top_k.value <= most_shortlisted) return draw_in_order(random);
    std::size_t rank = left_;
    std::uint32_t attempt = has_top_k() || has_min_p() ? 1 : 0;
    do {
      rank = race(rank, random, attempt++);
      is_doubtful_ |= is_near_nucleus(rank);
    } while (rank >= nucleus_);
    return result(static_cast<double>(order_[rank]));
  }

 private:
  double value_at(std::size_t rank) const { return logits_[order_[rank]].value; }
  double temperature() const { return std::min(filters_.temperature.value, 0x1p100); }

  bool has_top_k() const {
    return filters_.top_k.value > 0 && filters_.top_k.value < static_cast<double>(logits_.size());
  }
  bool has_top_p() const { return filters_.top_p.value < 1; }
  bool has_min_p() const { return filters_.min_p.value > 0; }

  bool is_greedy() const {
    return !(filters_.temperature.value > 0) || filters_.top_k.value == 1 ||
           filters_.top_p.value <= 0 || value_at(0) == infinity;
  }

  // Of the natural logarithm of any mass that counts.
  double log_error() const {
    return mass_error + (2 * worst_error_ + 20 * filters_.temperature.error) / temperature();
  }

  Estimate result(double column) const { return {column, is_doubtful_ ? infinity : 0}; }

  Estimate best() {
    doubt_cut(1);
    return result(static_cast<double>(order_[0]));
  }

  // Whether rounding might move an element across the place before this rank.
  void doubt_cut(std::size_t rank) {
    is_doubtful_ |= worst_error_ > 0 && rank < order_.size() &&
                    value_at(rank - 1) - value_at(rank) <= 2 * worst_error_;
  }

  void apply_filters() {
    const auto log_ratio = [&](std::size_t rank) {
      return (value_at(rank) - value_at(0)) / temperature();
    };
    left_ = has_top_k() ? std::min(static_cast<std::size_t>(filters_.top_k.value), order_.size())
                        : order_.size();
    if (has_min_p()) {
      const double least = std::log(std::min(filters_.min_p.value, 1.0));
      const double doubt = log_error() + filters_.min_p.error / filters_.min_p.value;
      for (std::size_t rank = left_; rank-- > 1;) {
        if (log_ratio(rank) < least) left_ = rank;
        is_doubtful_ |= std::abs(log_ratio(rank) - least) < doubt;
      }
    }
    doubt_cut(left_);

    before_.assign(1, 0);
    for (std::size_t rank = 0; rank < order_.size(); ++rank)
      before_.push_back(before_.back() + std::exp(log_ratio(rank)));
    total_ = filters_.is_joint ? before_.back() : before_[left_];
    nucleus_ = left_;
    while (has_top_p() && before_[nucleus_ - 1] >= filters_.top_p.value * total_) --nucleus_;
  }

  bool is_near_nucleus(std::size_t rank) const {
    return has_top_p() && rank > 0 &&
           std::abs(before_[rank] / total_ - filters_.top_p.value) <=
               2 * log_error() + filters_.top_p.error;
  }

  void doubt_nucleus() {
    doubt_cut(nucleus_);
    is_doubtful_ |=
        is_near_nucleus(nucleus_ - 1) || (nucleus_ < left_ && is_near_nucleus(nucleus_));
  }

  Estimate draw_in_order(Random random) {
    doubt_nucleus();
    const double target = random.words(0, 1)[2] * 0x1p-32 * before_[nucleus_];
    const std::size_t end = std::ranges::upper_bound(before_, target) - before_.begin();
    is_doubtful_ |=
        std::min(target - before_[end - 1], before_[end] - target) <= target * log_error();
    if (end > 1) doubt_cut(end - 1);
    doubt_cut(end);
    return result(static_cast<double>(order_[end - 1]));
  }

  // The masses of a span's columns, of which only those with a rank below `end` have any.
  struct Span {
    std::size_t first = 0;
    double max = -infinity;
    std::vector<double> masses{};
    double mass = 0;
  };

  Span span_at(std::size_t first, std::size_t end) const {
    Span span{first};
    const std::size_t last = std::min<std::size_t>(first + span_columns, logits_.size());
    for (std::size_t i = first; i < last; ++i) span.max = std::max(span.max, logits_[i].value);
    for (std::size_t i = first; i < last; ++i) {
      const double ratio = std::exp((logits_[i].value - span.max) / temperature());
      span.mass += span.masses.emplace_back(ranks_[i] < end ? std::rint(ratio / mass_unit) : 0);
    }
    return span;
  }

  // The rank of the winner among the first so many.
  std::size_t race(std::size_t end, Random random, std::uint32_t attempt) {
    doubt_cut(end);
    Span winner;
    std::uint32_t luck = 0;
    double best = -infinity;
    double second = -infinity;
    for (std::size_t first = 0; first < logits_.size(); first += span_columns) {
      Span span = span_at(first, end);
      if (span.mass == 0) continue;
      const auto words = random.words(first / span_columns, attempt + 1);
      const float fraction = std::fma(static_cast<float>(words[0]), 0x1p-32F, 0x1p-33F);
      const double time = -std::log1p(-std::min<double>(fraction, 1 - 0x1p-24));
      const double score = (span.max - value_at(0)) / temperature() + std::log(span.mass / time);
      second = std::max(second, std::min(score, best));
      if (score <= best) continue;
      best = score;
      luck = words[1];
      winner = std::move(span);
    }
    is_doubtful_ |= best - second <= 4 * log_error();
    return ranks_[column_of(winner, luck)];
  }

  std::size_t column_of(const Span& span, std::uint32_t luck) {
    double left = std::floor(luck * 0x1p-32 * span.mass);
    std::size_t i = 0;
    for (; left >= span.masses.at(i); ++i) left -= span.masses[i];
    is_doubtful_ |= std::min(left, span.masses[i] - left) <= span.mass * log_error();
    return span.first + i;
  }

  const std::vector<Estimate>& logits_;
  const DrawFilters& filters_;
  std::vector<std::size_t> order_;  // the columns above -inf, from the best down
  std::vector<std::size_t> ranks_;
  std::vector<double> before_;  // the mass before each rank
  double total_ = 0;            // that top-p takes its share of
  std::size_t left_ = 0;        // by min-p and top-k
  std::size_t nucleus_ = 0;     // and then by top-p
  double worst_error_ = 0;
  bool has_nan_ = false;
  bool is_doubtful_ = false;
};

}  // namespace

Estimate last_kept(const std::vector<Estimate>& logits, const DrawFilters& filters) {
  return SortedRow(logits, filters).last_kept();
}

Estimate drawn_column(const std::vector<Estimate>& logits, const DrawFilters& filters,
                      Random random) {
  return SortedRow(logits, filters).draw(random);
}

}  // namespace rowjit::detail
