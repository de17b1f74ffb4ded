#include "program/gradients.hpp"

#include <numbers>

#include "program/values.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {
namespace {

// Each term of a sum along the row is a reduction of its own.
constexpr std::size_t most_terms = 4;

bool varies(Value value) { return varies_by_column(value.extent()); }

Value product(std::optional<Value> a, Value b) { return a ? *a * b : b; }

void add_adjoint(std::map<NodeId, Adjoint>& adjoints, Value value, const Adjoint& adjoint) {
  const auto [place, is_first] = adjoints.try_emplace(value.id, adjoint);
  if (!is_first) place->second.add(adjoint);
}

// Of equal arguments, each gets half.
Value share_of_larger(Value a, Value b) {
  const Value if_not_less = where(equal(a, b), 0.5, a.builder->constant(1));
  return where(less(a, b), 0, if_not_less);
}

// Of y = function(x).
std::optional<Value> derivative(Function function, Value x, Value y) {
  switch (function) {
    case Function::negate: return x.builder->constant(-1);
    case Function::abs: return sign(x);
    case Function::exp: return y;
    case Function::exp2: return y * std::numbers::ln2;
    case Function::log: return 1 / x;
    case Function::quick_log2: return std::numbers::log2e / x;
    case Function::sqrt: return 0.5 / y;
    case Function::rsqrt: return y * y * (y * -0.5);
    case Function::tanh: return 1 - y * y;
    case Function::erf: return exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi);
    case Function::sigmoid: return y * (1 - y);
    default: return std::nullopt;
  }
}

}  // namespace

Adjoint::Adjoint(Value gradient)
    : whole_(gradient), terms_{varies(gradient) ? Term{{}, gradient} : Term{gradient, {}}} {}

Value Adjoint::summed_along_row() const {
  std::optional<Value> total;
  for (const auto& [coefficient, factor] : terms_) {
    const Value sum = factor ? row_sum(*factor) : whole_.builder->column_count();
    const Value term = product(coefficient, sum);
    total = total ? *total + term : term;
  }
  return total.value();
}

Adjoint Adjoint::times(Value derivative) const {
  Adjoint result = *this;
  result.whole_ = whole_ * derivative;
  for (Term& term : result.terms_) {
    std::optional<Value>& part = varies(derivative) ? term.factor : term.coefficient;
    part = product(part, derivative);
  }
  return result;
}

Adjoint Adjoint::times(double derivative) const {
  return times(whole_.builder->constant(derivative));
}

Adjoint Adjoint::only_where(Value condition) const { return Adjoint(where(condition, whole_, 0)); }

void Adjoint::add(const Adjoint& other) {
  whole_ = whole_ + other.whole_;
  terms_.insert(terms_.end(), other.terms_.begin(), other.terms_.end());
  if (terms_.size() > most_terms) *this = Adjoint(whole_);
}

void Gradients::seed(Value output, Value gradient) {
  builder_ = output.builder;
  if (output.type() == Type::real) add_adjoint(adjoints_, output, Adjoint(gradient));
}

void Gradients::propagate() {
  if (adjoints_.empty()) return;
  for (NodeId id = adjoints_.rbegin()->first + 1; id-- > 0;) {
    const Value value{builder_, id};
    if (const auto columns = unsummed_.find(id); columns != unsummed_.end()) {
      add_adjoint(adjoints_, value, Adjoint(columns->second.summed_along_row()));
    }
    if (const auto found = adjoints_.find(id); found != adjoints_.end())
      through(value, found->second);
  }
}

Value Gradients::of(Value value) const {
  const auto found = adjoints_.find(value.id);
  return broadcast(varies(value) ? Extent::matrix : Extent::per_row,
                   found != adjoints_.end() ? found->second.whole() : value.builder->constant(0));
}

void Gradients::through(Value value, const Adjoint& adjoint) {
  const Node node = value.node();
  if (const auto* call = std::get_if<action::Apply>(&node.action)) {
    through_function(call->function, value, adjoint);
  } else if (const auto* component = std::get_if<action::Component>(&node.action)) {
    through_reduction(value.argument(0), component->index, adjoint.whole());
  } else if (node.is<action::Pick>()) {
    const Value is_picked = equal(builder_->column_index(), value.argument(1));
    give(value.argument(0), value, adjoint.only_where(is_picked));
  } else if (const auto* round = std::get_if<action::Round>(&node.action)) {
    if (round->dtype != DType::i8) give(value.argument(0), value, adjoint);
  } else if (node.is<action::Broadcast>()) {
    give(value.argument(0), value, adjoint);
  }
}

void Gradients::through_function(Function function, Value y, const Adjoint& dy) {
  const Value a = y.argument(0);
  if (y.node().arguments.size() == 1) {
    if (const auto slope = derivative(function, a, y)) give(a, y, dy.times(*slope));
    return;
  }
  const Value b = y.argument(1);
  const auto give_both = [&](const Adjoint& da, const Adjoint& db) {
    give(a, y, da);
    give(b, y, db);
  };
  switch (function) {
    case Function::add: return give_both(dy, dy);
    case Function::subtract: return give_both(dy, dy.times(-1));
    case Function::multiply:
      if (a == b) return give(a, y, dy.times(2).times(a));
      return give_both(dy.times(b), dy.times(a));
    case Function::divide: {
      // Not by way of y, which would wait for b.
      const Value reciprocal = 1 / b;
      const Adjoint da = dy.times(reciprocal);
      return give_both(da, da.times(a).times(-reciprocal));
    }
    case Function::pow: {
      const Value zero = builder_->constant(0);
      const Value lower = b * apply(Function::pow, {a, b + -1});
      const Adjoint da = dy.times(where(equal(b, zero), 0, lower));
      return give_both(da, dy.times(where(equal(a, zero), 0, y * log(a))));
    }
    case Function::maximum:
    case Function::minimum: {
      const Value share =
          function == Function::maximum ? share_of_larger(a, b) : share_of_larger(b, a);
      const Adjoint da = dy.times(share);
      return give_both(da, dy.times(1 - share));
    }
    case Function::where:
      give(b, y, dy.only_where(a));
      return give(y.argument(2), y, dy.only_where(apply(Function::invert, {a})));
    default: return;
  }
}

void Gradients::through_reduction(Value state, std::size_t component, Value gradient) {
  const Value x = state.argument(0);
  const Adjoint adjoint(gradient);
  const auto at_first_largest = [&](Value values) {
    return adjoint.only_where(equal(builder_->column_index(), row_argmax(values)));
  };
  switch (std::get<action::Reduce>(state.node().action).reduction) {
    case Reduction::sum: return give(x, state, adjoint);
    case Reduction::max: return give(x, state, at_first_largest(x));
    case Reduction::min: return give(x, state, at_first_largest(-x));
    case Reduction::max_sum_exp: {
      if (component == 0) return;
      const Value rate = state.argument(1);
      const Value shifted = x - row_max_sum_exp(x, rate).max;
      if (constant_of(rate) == 1) return give(x, state, adjoint.times(exp(shifted)));
      return give(x, state, adjoint.times(rate).times(exp(shifted * rate)));
    }
    case Reduction::moments:
      if (component == 0) return give(x, state, adjoint.times(1 / builder_->column_count()));
      return give(x, state, adjoint.times(2).times(x - row_moments(x).mean));
    case Reduction::argmax: return;
    case Reduction::entropy:
    case Reduction::divergence: break;
  }
  reject("{}: a reduction has no rule for its gradient", builder_->so_far().name);
}

void Gradients::give(Value argument, Value user, const Adjoint& adjoint) {
  if (argument.type() != Type::real || constant_of(argument)) return;
  add_adjoint(varies(user) && !varies(argument) ? unsummed_ : adjoints_, argument, adjoint);
}

}  // namespace rowjit::detail
