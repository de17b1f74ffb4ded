#include "ir/sampling.hpp"

#include "ir/values.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

Value choose(Value logits, const Filters& filters, std::optional<Seed> seed) {
  ProgramBuilder& p = *logits.builder;
  const auto real = [&](std::optional<Value> given, double usual) {
    return given ? convert(Type::real, *given) : p.constant(usual);
  };
  std::vector arguments{along_row(logits), real(filters.temperature, 1),
                        convert(Type::integer, filters.top_k.value_or(p.integer(0))),
                        real(filters.top_p, 1), real(filters.min_p, 0)};
  if (seed) arguments.insert(arguments.end(), {seed->seed, seed->offset});
  return p.add(action::Draw{seed.has_value(), filters.is_joint}, arguments);
}

}  // namespace

Value uniform(Seed seed, Size width) {
  const Value columns = seed.seed.builder->column_index(width);
  return apply(Function::uniform, {seed.seed, seed.offset, columns});
}

Value draw(Value logits, const Filters& filters, Seed seed) {
  return choose(logits, filters, seed);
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
