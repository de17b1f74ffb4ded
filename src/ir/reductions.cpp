#include "ir/reductions.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/estimate.hpp"
#include "ir/gradients.hpp"
#include "ir/values.hpp"
#include "support/arithmetic.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {
namespace {
namespace along_rows {

using Row = const RowReader&;
using Parameter = const Estimate&;
using Step = const Pullback&;

// Float64 forms

Estimate first(Estimate x, Estimate /*second*/) { return x; }

template <class Term>
Summation sum_of(Row row, Term term) {
  Summation summation;
  row([&](Estimate x, Estimate y) { summation.add(term(x, y)); });
  return summation;
}

Estimate integer_sum(Row row) {
  Estimate total;
  row([&](Estimate x, Estimate) { total = {total.value + x.value, total.error + x.error}; });
  return total;
}

// The largest of direction * x, times direction. NaN wins.
Estimate extreme_of(Row row, double direction, double start) {
  double extreme = start;
  double reach = -infinity;  // of any element's error, in that direction
  double winner_error = 0;
  row([&](Estimate x, Estimate) {
    if (std::isnan(x.value) || direction * x.value > direction * extreme) {
      extreme = x.value;
      winner_error = x.error;
    }
    reach = x.error == infinity ? infinity : std::fmax(reach, direction * x.value + x.error);
  });
  if (!std::isfinite(extreme)) return {extreme, winner_error};
  return {extreme, std::max(winner_error, reach - direction * extreme)};
}

Estimate exponential(Estimate x, Estimate max, Estimate rate) {
  return apply(Function::exp, {(x - max) * rate});
}

Components max_sum_exp(Row row, Parameter rate) {
  const Estimate max = extreme_of(row, 1, std::numeric_limits<float>::lowest());
  return {max, sum_of(row, [&](Estimate x, Estimate) { return exponential(x, max, rate); }).sum()};
}

// The sum of exponentials times `factor`, of which those that vanish in fp32 add nothing.
template <class Factor>
Estimate weighted_sum(Row row, Estimate max, Estimate rate, Factor factor) {
  const auto term = [&](Estimate x, Estimate y) {
    const Estimate weight = exponential(x, max, rate);
    return weight.value < smallest_normal ? Estimate{0, smallest_normal} : weight * factor(x, y);
  };
  return sum_of(row, term).sum();
}

Components entropy(Row row, Parameter rate) {
  Components state = max_sum_exp(row, rate);
  state[2] = weighted_sum(row, state[0], rate, [&](Estimate x, Estimate) { return x - state[0]; });
  return state;
}

Components divergence(Row row, Parameter rate) {
  const Components p = max_sum_exp(row, rate);
  const Components q = max_sum_exp(
      [&](const auto& take) { row([&](Estimate x, Estimate y) { take(y, x); }); }, rate);
  const Estimate unit = rate * Estimate{divergence_unit};
  const auto gap = [&](Estimate x, Estimate y) { return ((x - p[0]) - (y - q[0])) * unit; };
  return {p[0], p[1], q[0], q[1], weighted_sum(row, p[0], rate, gap)};
}

Components moments(Row row, Parameter /*unused*/) {
  const Estimate mean = sum_of(row, first).mean();
  return {mean, sum_of(row, [&](Estimate x, Estimate) { return (x - mean) * (x - mean); }).sum()};
}

// Its error reaches the furthest column that rounding might put first.
Estimate argmax(Row row) {
  Estimate best{-infinity};
  Estimate column;
  row([&](Estimate x, Estimate here) {
    if (x.value <= best.value || std::isnan(best.value)) return;
    best = x;
    column.value = here.value;
  });
  row([&](Estimate x, Estimate here) {
    const double doubt = x.error + best.error;
    if (doubt > 0 && !(best.value - x.value > doubt))
      column.error = std::max(column.error, std::abs(here.value - column.value));
  });
  return column;
}

Estimate argmin(Row row) {
  return argmax([&](const auto& take) {
    row([&](Estimate x, Estimate here) { take({-x.value, x.error}, here); });
  });
}

// Derivatives

Group group_of(Step s) { return s.y.node().as<action::Reduce>().by; }

// A value of the row or of each group, at each of the columns that were reduced.
Value at_columns(Step s, Value x) { return spread(x, group_of(s), s.a.width()); }

void to_first_largest(Step s, Value values) {
  const Value columns = s.y.builder->column_index(values.width());
  const Value best = reduce_row(Reduction::argmax, values, group_of(s));
  s.give(s.a, s.dy.only_where(equal(columns, at_columns(s, best))));
}

// The maximum is only a shift, which cancels in all that its users work out.
void through_max_sum_exp(Step s) {
  if (s.component == 0) return;
  if (constant_of(s.b) != 1) s.refuse("a sum of exponentials with a rate");
  s.chain(exp(s.a - at_columns(s, row_max_sum_exp(s.a, group_of(s)).max)));
}

void through_moments(Step s) {
  if (s.component == 0) return s.chain(at_columns(s, share_of_each(s.a, group_of(s))));
  s.give(s.a, s.dy.times(s.a - at_columns(s, row_moments(s.a, group_of(s)).mean)).times(2));
}

constexpr auto word = Name::word;
constexpr auto internal = Name::internal;
using enum ReductionInfo::Takes;
using enum ReductionInfo::Gives;

// clang-format off
constexpr ReductionInfo entries[]{
  // name, takes, gives, {CUDA type, bytes, variable, components...}, instructions,
  //   float64 form,
  //   derivative
  {word("sum"), value, total, {"Sum", 4, "total", "value"}, 1,
     [](Row row, Parameter) { return Components{sum_of(row, first).sum()}; },
     [](Step s) { s.give(s.a, s.dy); }},
  {internal("integer_sum"), value, integer, {"IntegerSum", 8, "count", "value"}, 2,
     [](Row row, Parameter) { return Components{integer_sum(row)}; },
     no_derivative},
  {word("max"), value, element, {"Max", 4, "largest", "value"}, 1,
     [](Row row, Parameter) { return Components{extreme_of(row, 1, -infinity)}; },
     [](Step s) { to_first_largest(s, s.a); }},
  {word("min"), value, element, {"Min", 4, "smallest", "value"}, 1,
     [](Row row, Parameter) { return Components{extreme_of(row, -1, infinity)}; },
     [](Step s) { to_first_largest(s, -s.a); }},
  {word("argmax"), value_and_column, integer, {"ArgMax", 8, "best", "column()"}, 4,
     [](Row row, Parameter) { return Components{argmax(row)}; },
     no_derivative},
  {word("argmin"), value_and_column, integer, {"ArgMin", 8, "lowest", "column()"}, 4,
     [](Row row, Parameter) { return Components{argmin(row)}; },
     no_derivative},
  {internal("max_sum_exp"), value, reals, {"MaxSumExp", 8, "exponentials", "max", "sum"}, 5,
     max_sum_exp,
     through_max_sum_exp},
  {internal("moments"), value, reals, {"Moments", 12, "moments", "mean", "squared_deviation"}, 4,
     moments,
     through_moments},
  {internal("entropy"), value, reals, {"Entropy", 12, "exponentials", "max", "sum", "weighted"}, 7,
     entropy,
     no_derivative},
  {internal("divergence"), two_values, reals,
   {"Divergence", 20, "both", "p.max", "p.sum", "q.max", "q.sum", "weighted"}, 15,
     divergence,
     no_derivative},
};
// clang-format on

constexpr Reduction entry(std::string_view name) {
  for (const ReductionInfo& info : entries) {
    if (info.name.text == name) return Reduction(info);
  }
  reject("no reduction is called {}", name);
}

}  // namespace along_rows
}  // namespace

std::span<const ReductionInfo> all_reductions() { return along_rows::entries; }

constinit const Reduction Reduction::sum = along_rows::entry("sum");
constinit const Reduction Reduction::integer_sum = along_rows::entry("integer_sum");
constinit const Reduction Reduction::max = along_rows::entry("max");
constinit const Reduction Reduction::min = along_rows::entry("min");
constinit const Reduction Reduction::argmax = along_rows::entry("argmax");
constinit const Reduction Reduction::max_sum_exp = along_rows::entry("max_sum_exp");
constinit const Reduction Reduction::moments = along_rows::entry("moments");
constinit const Reduction Reduction::entropy = along_rows::entry("entropy");
constinit const Reduction Reduction::divergence = along_rows::entry("divergence");

}  // namespace rowjit::detail
