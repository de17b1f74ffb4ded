#include "ir/gradients.hpp"

#include <algorithm>

#include "ir/values.hpp"
#include "support/errors.hpp"
#include "support/overloaded.hpp"

namespace rowjit::detail {
namespace {

// Each step of the backward is taken once for each term.
constexpr std::size_t most_terms = 4;

bool varies(Value value) { return varies_by_column(value.axes()); }

Value plus(std::optional<Value> a, Value b) { return a ? *a + b : b; }

template <class Key>
void add_adjoint(std::map<Key, Adjoint>& adjoints, Key key, const Adjoint& adjoint) {
  const auto [place, is_first] = adjoints.try_emplace(key, adjoint);
  if (!is_first) place->second.add(adjoint);
}

// The gradient of a value that varies along the row, at each of its columns.
Value at_each_column(Value value, const Adjoint& adjoint) {
  return broadcast(Axis::column, adjoint.whole(), value.width());
}

// Whether the program adds up x or its squares. If that sum is in range, so is the sum of x.
bool is_added_up(Value x) {
  const std::vector<Node>& nodes = x.builder->so_far().nodes;
  return std::ranges::any_of(nodes, [&](const Node& node) {
    if (!node.reduces(Reduction::sum)) return false;
    const Node& term = nodes[node.arguments[0]];
    return node.arguments[0] == x.id ||
           (term.calls(Function::multiply) && term.arguments == std::vector{x.id, x.id});
  });
}

}  // namespace

bool is_softmax_term(Value value) {
  if (!value.node().calls(Function::exp)) return false;
  const Value exponent = value.argument(0);
  if (!exponent.node().calls(Function::subtract)) return false;
  Value peak = exponent.argument(1);
  if (peak.node().calls(Function::detach)) peak = peak.argument(0);
  return peak.node().is<action::Component>() && peak.argument(0).node().reduces(Reduction::max) &&
         peak.argument(0).argument(0) == exponent.argument(0);
}

Adjoint::Term::Term(Value value) : value(value), core(value) {}

Adjoint::Term Adjoint::Term::times(Value derivative) const {
  Term product(value * derivative);
  if (!varies(value)) {
    if (varies(derivative) && is_added_up(derivative)) product.sum = value * row_sum(derivative);
  } else if (!varies(derivative)) {
    if (sum) product.sum = *sum * derivative;
    product.core = core;
    product.factors = factors;
    product.factors.push_back(derivative);
  } else if (is_softmax_term(derivative)) {
    // Here alone the factors can wait, which spares each element their products.
    product.sum = row_sum(core * derivative);
    for (const Value factor : factors) product.sum = *product.sum * factor;
  }
  return product;
}

Adjoint::Adjoint(Value gradient) : whole_(gradient), terms_{Term(gradient)} {}

Value Adjoint::summed_along_row(Size width) const {
  std::optional<Value> known;
  std::optional<Value> rest;
  for (const Term& term : terms_) {
    const std::optional<Value> sum =
        varies(term.value) ? term.sum : term.value * term.value.builder->column_count(width);
    std::optional<Value>& part = sum ? known : rest;
    part = plus(part, sum.value_or(term.value));
  }
  if (!known) return row_sum(whole_);
  return rest ? *known + row_sum(*rest) : *known;
}

Adjoint Adjoint::times(Value derivative) const {
  Adjoint result = *this;
  result.whole_ = whole_ * derivative;
  for (Term& term : result.terms_) term = term.times(derivative);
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
  if (output.type() == Type::real) add_adjoint(adjoints_, output.id, Adjoint(gradient));
}

void Gradients::propagate() {
  if (adjoints_.empty()) return;
  for (NodeId id = adjoints_.rbegin()->first + 1; id-- > 0;) {
    const Value value{builder_, id};
    for (const auto& [width, columns] : unsummed_[id]) {
      add_adjoint(adjoints_, id, Adjoint(columns.summed_along_row(width)));
    }
    if (const auto found = adjoints_.find(id); found != adjoints_.end())
      through(value, found->second);
  }
}

Value Gradients::of(Value value) const {
  const auto found = adjoints_.find(value.id);
  return broadcast(value.axes() | Axis::row,
                   found != adjoints_.end() ? found->second.whole() : value.builder->constant(0),
                   value.width());
}

void Gradients::through(Value value, const Adjoint& adjoint) {
  if (const auto slope = builder_->slope_of(value)) {
    return give(slope->argument, value, adjoint.times(slope->derivative));
  }
  const auto pass_on = [&](const Adjoint& passed) { give(value.argument(0), value, passed); };
  std::visit(
      Overloaded{
          [&](action::Apply call) { call.function->derivative(pullback(value, adjoint)); },
          [&](action::Component) { through_component(value, adjoint); },
          [&](action::Pick) { through_pick(value, adjoint); },
          [&](action::Slice place) {
            pass_on(Adjoint(
                join({at_each_column(value, adjoint)}, {place}, value.argument(0).width())));
          },
          [&](const action::Join& whole) {
            for (std::size_t i = 0; i < whole.places.size(); ++i) {
              const Value part = value.argument(i);
              give(part, value,
                   Adjoint(slice(at_each_column(value, adjoint), whole.places[i], part.width())));
            }
          },
          [&](action::Repeat repeat) {
            pass_on(Adjoint(row_sum(at_each_column(value, adjoint), repeat.times)));
          },
          [&](action::Scatter) {
            const Value columns = value.argument(1);
            const Value picked = pick(at_each_column(value, adjoint), columns);
            pass_on(Adjoint(picked).only_where(
                is_within(columns, builder_->exact_column_count(value.width()))));
          },
          [&](action::Hadamard transform) {
            pass_on(Adjoint(builder_->add(transform, {at_each_column(value, adjoint)})));
          },
          [&](action::Guard) { pass_on(adjoint); },
          [&](action::Round round) {
            if (round.dtype != DType::i8) pass_on(adjoint);
          },
          [&](action::Broadcast) { pass_on(adjoint); },
          [&](action::SumRows) {
            if (value != row_count(*builder_)) refuse("a sum over rows");
          },
          [&](action::Top) { refuse("a selection"); },
          [&](action::Draw) { refuse("a draw"); },
          [&](action::Phase) { refuse("a lowered value"); },
          [&](action::Fetch) { refuse("a lowered value"); },
          [&](action::Reduce) { refuse("the state of a reduction"); },
          [](action::Input) {},
          [](action::Constant) {},
          [](action::ColumnCount) {},
          [](action::ColumnIndex) {},
          [](action::RowNumber) {},
      },
      value.node().action);
}

void Gradients::through_component(Value value, const Adjoint& adjoint) {
  const Value state = value.argument(0);
  const auto reduce = state.node().as<action::Reduce>();
  const Adjoint whole(spread(adjoint.whole(), reduce.by, state.argument(0).width()));
  reduce.reduction->derivative(pullback(state, whole, value.node().as<action::Component>().index));
}

void Gradients::through_pick(Value value, const Adjoint& adjoint) {
  const Value x = value.argument(0);
  const Value columns = value.argument(1);
  give(x, value,
       varies(columns) ? Adjoint(scatter(adjoint.whole(), columns, x.width()))
                       : adjoint.only_where(equal(builder_->column_index(x.width()), columns)));
}

Pullback Gradients::pullback(Value y, const Adjoint& dy, std::size_t component) {
  const Value b = y.argument(y.node().arguments.size() > 1 ? 1 : 0);
  return {*this, y, y.argument(0), b, dy, component};
}

void Gradients::give(Value argument, Value user, const Adjoint& adjoint) {
  if (argument.type() != Type::real || constant_of(argument)) return;
  if (varies(user) && !varies(argument))
    return add_adjoint(unsummed_[argument.id], user.width(), adjoint);
  add_adjoint(adjoints_, argument.id, adjoint);
}

void Gradients::refuse(std::string_view what) const {
  reject("{}: {} has no derivative", builder_->so_far().name, what);
}

void Pullback::give_both(const Adjoint& da, const Adjoint& db) const {
  give(a, da);
  give(b, db);
}

void no_derivative(const Pullback& step) {
  const Node node = step.y.node();
  step.refuse(node.is<action::Apply>() ? node.function()->name.text : node.reduction()->name.text);
}

}  // namespace rowjit::detail
