#include "ir/sampling.hpp"

#include "ir/values.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

double neutral(action::Draw::Argument filter) {
  return filter == action::Draw::temperature || filter == action::Draw::top_p ? 1 : 0;
}

Value choose(Value logits, const Filters& filters, std::optional<Seed> seed) {
  ProgramBuilder& p = *logits.builder;
  const auto real = [&](std::optional<Value> given, action::Draw::Argument filter) {
    return given ? convert(Type::real, *given) : p.constant(neutral(filter));
  };
  std::vector arguments{along_row(logits), real(filters.temperature, action::Draw::temperature),
                        convert(Type::integer, filters.top_k.value_or(p.integer(0))),
                        real(filters.top_p, action::Draw::top_p),
                        real(filters.min_p, action::Draw::min_p)};
  if (seed) arguments.insert(arguments.end(), {seed->seed, seed->offset});
  return p.add(action::Draw{seed.has_value(), filters.is_joint, seed && seed->is_apart}, arguments);
}

}  // namespace

Value uniform(Seed seed, Size width) {
  const Value columns = seed.seed.builder->column_index(width);
  return apply(Function::uniform, {seed.seed, seed.offset, columns});
}

Value draw(Value logits, const Filters& filters, Seed seed) {
  return choose(logits, filters, seed);
}

bool may_set(const Program& program, const Node& draw, action::Draw::Argument filter) {
  const auto* constant =
      std::get_if<action::Constant>(&program.nodes[draw.arguments[filter]].action);
  return constant == nullptr || constant->value != neutral(filter);
}

Value truncated(Value logits, const Filters& filters) {
  ProgramBuilder& p = *logits.builder;
  const Value x = along_row(logits);
  const Value last = choose(x, filters, std::nullopt).named("last");
  // With no last column this is NaN, which cuts nothing.
  const Value least = pick(x, last).named("least");
  const Value is_cut = where(less(last, p.column_index(x.width())),
                             apply(Function::less_equal, {x, least}), less(x, least));
  return where(is_cut, -infinity, x);
}

Value filtered(Value logits, const Filters& filters) {
  if (!filters.temperature) return truncated(logits, filters);
  const Value is_positive = less(logits.builder->constant(0), *filters.temperature);
  const Value divisor = where(is_positive, *filters.temperature, 1);
  // Dividing the -inf of a cut column would make the temperature's gradient NaN.
  const Value left = truncated(logits, filters);
  const Value is_cut = equal(left, logits.builder->constant(-infinity));
  return where(is_cut, -infinity, where(is_cut, 0, left) / divisor);
}

}  // namespace rowjit::detail
