#include "ir/values.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "support/elements.hpp"

namespace rowjit::detail {
namespace {

// The comparison that takes its arguments the other way round.
Function mirrored(Function comparison) {
  if (comparison == Function::less) return Function::greater;
  if (comparison == Function::less_equal) return Function::greater_equal;
  if (comparison == Function::greater) return Function::less;
  if (comparison == Function::greater_equal) return Function::less_equal;
  return comparison;
}

Type common_type(Typing typing, const std::vector<Value>& values) {
  const auto all_are = [&](Type type) {
    return std::ranges::all_of(values, [&](Value value) { return value.type() == type; });
  };
  if (typing == Typing::logic || (typing == Typing::selection && all_are(Type::boolean))) {
    return Type::boolean;
  }
  if (typing == Typing::integral || typing == Typing::random) return Type::integer;
  const auto is_real = [](Value value) { return value.type() == Type::real; };
  const bool takes_reals = typing == Typing::real || typing == Typing::rounding;
  if (takes_reals || std::ranges::any_of(values, is_real)) return Type::real;
  // Elementwise conditions and small numbers come to the same as reals, which are quicker.
  const auto is_mask = [](Value value) {
    return value.type() == Type::boolean && varies_by_column(value.axes());
  };
  const auto is_small = [&](Value value) {
    return is_mask(value) || std::abs(constant_of(value).value_or(0x1p53)) < 0x1p23;
  };
  return std::ranges::any_of(values, is_mask) && std::ranges::all_of(values, is_small)
             ? Type::real
             : Type::integer;
}

Size group_count(Value x, Group by) {
  const Size count = by ? x.width().over(*by).value() : Size(1);
  return count.is_constant() ? Size(count.number()) : count;
}

Value state_of(Reduction reduction, const std::vector<Value>& arguments, Group by = {}) {
  const Value x = arguments[0];
  const Value state = x.builder->add(action::Reduce{reduction, by}, arguments, group_count(x, by));
  return state.named(std::string(reduction->cuda.variable));
}

Value component(Value state, std::size_t index) {
  return state.builder->add(action::Component{index}, {state});
}

}  // namespace

Value apply(Function function, std::vector<Value> arguments) {
  ProgramBuilder& p = *arguments[0].builder;
  const Typing typing = function->typing;
  if (const auto number = constant_of(arguments[0]); number && function == Function::negate) {
    return p.add(action::Constant{-*number, arguments[0].type()}, {});
  }
  // The device compares a vector's columns with a number all at once.
  if (typing == Typing::comparison && arguments[1].node().is<action::ColumnIndex>()) {
    std::swap(arguments[0], arguments[1]);
    function = mirrored(function);
  }
  const auto first = arguments.begin() + (typing == Typing::selection ? 1 : 0);
  if (typing == Typing::selection) arguments[0] = convert(Type::boolean, arguments[0]);
  const Type type = common_type(typing, {first, arguments.end()});
  std::transform(first, arguments.end(), first, [&](Value x) { return convert(type, x); });
  return p.add(action::Apply{function}, arguments);
}

Value convert(Type type, Value x) {
  ProgramBuilder& p = *x.builder;
  if (x.type() == type) return x;
  if (type == Type::boolean) return apply(Function::not_equal, {x, p.integer(0)});
  if (type == Type::integer) return p.add(action::Apply{Function::to_integer}, {x});
  // An integer has no negative zero.
  if (const auto number = constant_of(x)) return p.constant(*number + 0.0);
  if (x.node().is<action::ColumnCount>())
    return p.column_count(x.node().as<action::ColumnCount>().of);
  return p.add(action::Apply{Function::to_real}, {x});
}

Value broadcast(Axes axes, Value x, Size width) {
  const Axes all = x.axes() | axes;
  if (all == x.axes()) return x;
  return x.builder->add(action::Broadcast{all}, {x},
                        varies_by_column(x.axes()) ? x.width() : width);
}

Value round_to(DType dtype, Value x) {
  const Value real = convert(Type::real, x);
  return dtype == DType::f32 ? real : x.builder->add(action::Round{dtype}, {real});
}

std::optional<double> constant_of(Value x) {
  const Node node = x.node();
  const auto* constant = std::get_if<action::Constant>(&node.action);
  return constant != nullptr ? std::optional(constant->value) : std::nullopt;
}

Value silu(Value x) {
  const Value real = convert(Type::real, x);
  const Value opening = sigmoid(real);
  const Value y = real * opening;
  return x.builder->with_slope(y, {real, y * (1 - opening) + opening});
}

Value gelu(Value argument) {
  const Value x = convert(Type::real, argument);
  const Value half = x * 0.5;
  const Value twice_share = apply(Function::erf, {x * (1 / std::numbers::sqrt2)}) + 1;
  const Value y = half * twice_share;
  const Value density = exp(x * -half) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return x.builder->with_slope(y, {x, x * density + twice_share * 0.5});
}

// (1 + tanh(u)) / 2 is sigmoid(2u).
Value gelu_tanh(Value argument) {
  constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double cubic = linear * 0.044715;
  const Value x = convert(Type::real, argument);
  const Value opening = sigmoid(x * (x * x * cubic + linear));
  const Value y = x * opening;
  const Value steepness = x * x * (3 * cubic) + linear;
  return x.builder->with_slope(y, {x, y * (1 - opening) * steepness + opening});
}

Value slice(Value x, action::Slice place, Size width) { return x.builder->add(place, {x}, width); }

Value join(const std::vector<Value>& parts, std::vector<action::Slice> places, Size width) {
  const Type type = common_type(Typing::selection, parts);
  std::vector<Value> typed;
  for (const Value part : parts) typed.push_back(convert(type, part));
  return parts[0].builder->add(action::Join{std::move(places)}, typed, width);
}

Value spread(Value x, Group by, Size width) {
  return by && varies_by_column(x.axes()) ? x.builder->add(action::Repeat{*by}, {x}, width) : x;
}

Value along_row(Value x) {
  const Value real = convert(Type::real, x);
  return varies_by_column(x.axes()) ? real : broadcast(Extent::matrix, real);
}

Value pick(Value x, Value columns) {
  return x.builder->add(action::Pick{}, {along_row(x), columns});
}

Value reduce_row(Reduction reduction, Value x, Group by) {
  std::vector operands{along_row(x)};
  if (reduction->takes == ReductionInfo::Takes::value_and_column) {
    operands.push_back(x.builder->column_index(x.width()));
  }
  return component(state_of(reduction, operands, by), 0);
}

// The compiler works this out. A division would be a dozen dependent instructions of every thread.
Value share_of_each(Value x, Group by) {
  ProgramBuilder& p = *x.builder;
  if (!by) return 1 / p.column_count(x.width());
  // The last group may be short.
  return 1 / row_sum(broadcast(Axis::column, p.constant(1), x.width()), by);
}

Value row_sum(Value x, Group by) { return reduce_row(Reduction::sum, x, by); }
Value row_max(Value x, Group by) { return reduce_row(Reduction::max, x, by); }
Value row_min(Value x, Group by) { return reduce_row(Reduction::min, x, by); }
Value row_argmax(Value x) { return reduce_row(Reduction::argmax, x); }

Value row_integer_sum(Value x, Group by) {
  const Value term = varies_by_column(x.axes()) ? x : broadcast(Extent::matrix, x);
  return component(state_of(Reduction::integer_sum, {convert(Type::integer, term)}, by), 0);
}

Value row_mean(Value x, Group by) {
  const Value sum = row_sum(x, by);
  return sum * share_of_each(x, by);
}

Value row_logsumexp(Value x, Group by) {
  const auto [max, sum] = row_max_sum_exp(x, by);
  // An infinite maximum makes the sum NaN, by way of inf - inf.
  const Value infinity = x.builder->constant(std::numeric_limits<double>::infinity());
  const Value is_infinite = equal(max.named("peak"), infinity);
  return where(is_infinite, max, max + log(sum));
}

MaxSumExp row_max_sum_exp(Value x, Value rate) {
  const Value state = state_of(Reduction::max_sum_exp, {along_row(x), rate});
  return {component(state, 0), component(state, 1)};
}

MaxSumExp row_max_sum_exp(Value x, Group by) {
  const Value rate = x.builder->constant(1);
  const Value state = state_of(Reduction::max_sum_exp, {along_row(x), rate}, by);
  return {component(state, 0), component(state, 1)};
}

Moments row_moments(Value x, Group by) {
  const Value state = state_of(Reduction::moments, {along_row(x)}, by);
  const Value mean = component(state, 0);
  const Value squared_deviation = component(state, 1);
  return {mean, squared_deviation, squared_deviation * share_of_each(x, by)};
}

Entropy row_entropy(Value x, Value rate) {
  const Value state = state_of(Reduction::entropy, {along_row(x), rate});
  const MaxSumExp softmax{component(state, 0), component(state, 1)};
  const Value expected = component(state, 2) * rate / softmax.sum;
  return {softmax, log(softmax.sum) - expected};
}

Divergence row_divergence(Value x, Value y, Value rate) {
  const Value state = state_of(Reduction::divergence, {along_row(x), along_row(y), rate});
  const MaxSumExp p{component(state, 0), component(state, 1)};
  const MaxSumExp q{component(state, 2), component(state, 3)};
  const Value expected = component(state, 4) / p.sum * (1 / divergence_unit);
  return {p, q, expected + log(q.sum / p.sum)};
}

Value top(Value x, int k, bool smallest, Group by) {
  return x.builder->add(action::Top{k, smallest, by}, {along_row(x)}, group_count(x, by) * k);
}

Value unsorted_top(Value x, int k, bool smallest) {
  // So few are picked one by one, which sorts them.
  constexpr int most_picked = 32;
  return x.builder->add(action::Top{k, smallest, {}, k <= most_picked}, {along_row(x)}, Size(k));
}

Value scatter(Value values, Value columns, Size width, bool is_distinct) {
  const Value each = broadcast(Axis::column, convert(Type::real, values), columns.width());
  const action::Scatter scatter{is_distinct || columns.node().is<action::Top>()};
  return values.builder->add(scatter, {each, columns}, width);
}

Value hadamard(Value x, Group by) { return x.builder->add(action::Hadamard{by}, {along_row(x)}); }

Value row_number(ProgramBuilder& p) { return p.add(action::RowNumber{}, {}); }

Value softmax_of_winners(Value values) {
  const auto [max, sum] = row_max_sum_exp(values);
  return exp(values - max) / sum;
}

Value through_softmax(Value gradient, Value probabilities) {
  return (gradient - row_sum(gradient * probabilities)) * probabilities;
}

Value sum_over_rows(Value x) {
  const bool by_column = varies_by_column(x.axes());
  const Value term = broadcast(Axis::row, convert(Type::real, x));
  return x.builder->add(
      action::SumRows{by_column ? action::SumKind::columns : action::SumKind::late}, {term});
}

// Only sums of columns can keep axes, so a per-row value becomes a row of one column.
Value sum_into(const Operand& output, Value x) {
  return sum_over_rows(output.extent == Extent::per_row ? broadcast(Axis::column, x, Size(1)) : x);
}

Value sum_over_rows(Value x, Value of_no_rows) {
  if (constant_of(of_no_rows) == 0) return sum_over_rows(x);
  return x.builder->add(action::SumRows{action::SumKind::columns}, {x, of_no_rows});
}

Value sum_before_rows(Value x) {
  return x.builder->add(action::SumRows{action::SumKind::early}, {broadcast(Axis::row, x)});
}

Value row_count(ProgramBuilder& p) { return sum_before_rows(p.constant(1)); }

}  // namespace rowjit::detail
