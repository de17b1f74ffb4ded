#include "lang/draws.hpp"

#include <algorithm>

#include "ir/sampling.hpp"
#include "ir/values.hpp"
#include "lang/counts.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

using Items = std::vector<Item>;

Value of_row(const Piece& call, std::string_view name, const Item& item) {
  if (item.has_columns())
    fault_at(call.place, "the {} of {} varies along the row; it must be one for each row", name,
             call.name);
  return item.value;
}

Value integer_of_row(const Piece& call, std::string_view name, const Item& item) {
  const std::optional<Value> integer = exact_integer(of_row(call, name, item));
  if (!integer)
    fault_at(call.place, "the {} of {} must be an integer; declare it i64, or write one below 2^53",
             name, call.name);
  return *integer;
}

Seed seed_of(const Piece& call, const Item& seed, const Item& offset) {
  return {integer_of_row(call, "seed", seed), integer_of_row(call, "offset", offset)};
}

Filters filters_of(const Piece& call, const Items& arguments) {
  Filters filters;
  auto item = arguments.end() - std::ssize(call.keywords);
  for (const std::string& name : call.keywords) {
    const Value value = (name == "top_k" ? integer_of_row : of_row)(call, name, *item++);
    if (name == "temperature") filters.temperature = value;
    if (name == "top_k") filters.top_k = value;
    if (name == "top_p") filters.top_p = value;
    if (name == "min_p") filters.min_p = value;
    if (name != "joint") continue;
    filters.is_joint = constant_of(value) == 1;
    if (!filters.is_joint && constant_of(value) != 0)
      fault_at(call.place, "joint= takes the number 0 or 1");
  }
  return filters;
}

// In x / t, a t of the whole row is the temperature. That makes 0 greedy, and spares the division.
Value take_temperature(Value logits, Filters& filters) {
  if (filters.temperature || !logits.node().calls(Function::divide) ||
      varies_by_column(logits.argument(1).axes())) {
    return logits;
  }
  const Value x = logits.argument(0);
  const Value divisor = logits.argument(1);
  const Value is_negative = less(divisor, x.builder->constant(0));
  filters.temperature = abs(divisor);
  return x * where(is_negative, -1, x.builder->constant(1));
}

}  // namespace

void require_keyword(std::string_view function, std::string_view keyword, Place place,
                     const std::vector<std::string>& earlier) {
  if (function != "sample" && function != "filter")
    fault_at(place, "unknown keyword {}; there is only by=", quote(keyword));
  const std::vector<std::string> known{"temperature", "top_k", "top_p", "min_p", "joint"};
  if (std::ranges::count(known, keyword) == 0)
    fault_at(place, "{}", unknown_name("keyword", keyword, known));
  if (std::ranges::count(earlier, keyword) != 0) fault_at(place, "{}= comes twice", keyword);
}

std::optional<Item> sampled(const Piece& call, const Items& arguments, Rules& rules) {
  if (call.name == "uniform")
    return Item{.value = uniform(seed_of(call, arguments[0], arguments[1])), .is_elastic = true};
  if (call.name != "sample" && call.name != "filter") return std::nullopt;

  if (!arguments[0].has_columns())
    fault_at(call.place, "the logits of {} must vary along the row", call.name);
  rules.add({FitRule::Kind::not_negative, Size(max_drawn_cols) - arguments[0].value.width(),
             call.place, formatted("{} takes up to {} columns", call.name, max_drawn_cols)});
  Filters filters = filters_of(call, arguments);
  const Value logits = take_temperature(arguments[0].value, filters);
  if (call.name == "filter") return Item{filtered(logits, filters)};
  return Item{draw(logits, filters, seed_of(call, arguments[1], arguments[2]))};
}

}  // namespace rowjit::detail
