#include "lang/parts.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "ir/traversal.hpp"
#include "ir/values.hpp"
#include "lang/counts.hpp"

namespace rowjit::detail {
namespace {

using Items = std::vector<Item>;

// The same expression of `col`, in a row of another width.
Value stretched(Value x, Size width) {
  ProgramBuilder& p = *x.builder;
  std::map<NodeId, Value> copies;
  for (const NodeId id : column_slice(p.so_far(), {x.id})) {
    const Node node = p.so_far().nodes[id];
    std::vector<Value> arguments;
    for (const NodeId each : node.arguments)
      arguments.push_back(copies.contains(each) ? copies.at(each) : Value{&p, each});
    const Value copy = copies.emplace(id, p.add(node.action, arguments, width)).first->second;
    p.inherit(copy, node);
  }
  return copies.at(x.id);
}

std::string columns_text(Size width) {
  return width == Size(1) ? "1 column" : width.text() + " columns";
}

Value concat(const Piece& call, const Items& items, Rules& rules) {
  std::vector<Value> parts;
  std::vector<action::Slice> places;
  Size width(0);
  for (const Item& item : items) {
    parts.push_back(broadcast(Axis::column, item.value, Size(1)));
    rules.require_whole(call.place, parts.back().width());
    places.push_back({width, 1});
    width = width + parts.back().width();
  }
  return join(parts, places, width);
}

Value interleave(const Piece& call, Items& items, Rules& rules) {
  match_widths(call.place, items);
  const auto wide = std::ranges::find_if(items, &Item::has_columns);
  const Size each = wide != items.end() ? wide->value.width() : Size(1);
  rules.require_whole(call.place, each);
  std::vector<Value> parts;
  std::vector<action::Slice> places;
  for (const Item& item : items) {
    places.push_back({Size(std::ssize(parts)), std::ssize(items)});
    parts.push_back(broadcast(Axis::column, item.value, each));
  }
  return join(parts, places, each * std::ssize(items));
}

Value repeat(const Piece& call, Value x, Rules& rules) {
  rules.add({FitRule::Kind::positive, *call.size, call.place,
             formatted("repeat needs a count of at least 1, not {}", call.size->text())});
  if (!varies_by_column(x.axes())) return broadcast(Axis::column, x, *call.size);
  const std::optional<Size> width = x.width().times(*call.size);
  if (!width)
    fault_at(call.place, "{} cannot be repeated {} times; one of the two must be a number",
             columns_text(x.width()), call.size->text());
  // What was rounded up from a whole row is cut to that row again.
  const std::optional<Size> rows = width->over(Size::cols());
  if (!rows || !rows->is_whole_at(0)) rules.require_whole(call.place, x.width());
  return spread(x, call.size, *width);
}

void require_whole_groups(const Piece& call, Size width, Rules& rules) {
  rules.add({FitRule::Kind::whole, width.over(*call.by).value(), call.place,
             formatted("by={} must divide the row's {}", call.by->text(), columns_text(width))});
}

Value top_of(const Piece& call, Value x, Rules& rules) {
  const Size k = *call.size;
  if (!k.is_constant() || k.number() < 1 || k.number() > max_winners) {
    fault_at(call.place, "top takes a number of winners from 1 to {}, not {}", max_winners,
             k.text());
  }
  const Size among = call.by.value_or(x.width());
  if (call.by) require_whole_groups(call, x.width(), rules);
  rules.add({FitRule::Kind::not_negative, among - k, call.place,
             formatted("top cannot take {} of {}", k.text(), columns_text(among))});
  return top(x, static_cast<int>(k.number()), false, call.by);
}

Value hadamard_of(const Piece& call, Value x, Rules& rules) {
  const Size width = along_row(x).width();
  const Size group = call.by.value_or(width);
  rules.add({FitRule::Kind::power_of_two, group, call.place,
             formatted("hadamard takes a power of two of columns, not {}", group.text())});
  if (call.by) require_whole_groups(call, width, rules);
  return hadamard(x, call.by);
}

void require_columns(const Piece& call, const Item& columns) {
  if (columns.value.type() != Type::integer) {
    fault_at(call.place, "the column of a {} must be an integer; declare it i64, or cast it",
             call.name);
  }
}

// Indices stay integers. A whole number that follows from `col` alone is picked as a real.
Value pick_of(const Piece& call, Items& items) {
  require_columns(call, items[1]);
  const Value x = items[0].value;
  if (items[1].is_elastic) fit(items[1], x.width());
  return has_integer_columns(x) ? x.builder->add(action::Pick{}, {x, items[1].value})
                                : pick(x, items[1].value);
}

Value scatter_of(const Piece& call, Items& items) {
  require_columns(call, items[1]);
  match_widths(call.place, items);
  const Size count = items[0].has_columns() ? items[0].value.width() : Size(1);
  return scatter(items[0].value, broadcast(Axis::column, items[1].value, count), *call.size);
}

Value load(const Piece& call, Items& items) {
  if (!items[0].is_input || !items[0].has_columns())
    fault_at(call.place, "load takes an input with columns, or a slice of one");
  match_widths(call.place, items);
  const Value is_needed = convert(Type::boolean, items[1].value);
  if ((items[1].has_columns() && !items[1].is_elastic) || is_needed.node().stage > 0) {
    fault_at(call.place,
             "the condition of a load must be known before the row is read: it may use col, "
             "numbers and per-row inputs");
  }
  const Value x = is_needed.builder->add(action::Guard{}, {items[0].value, is_needed});
  return where(is_needed, x, items[2].value);
}

}  // namespace

bool fit(Item& item, Size width) {
  if (!item.has_columns() || item.value.width() == width) return true;
  if (item.is_elastic) {
    item.value = stretched(item.value, width);
    return true;
  }
  if (std::ranges::count(item.groups, width, &Item::Grouping::width) == 0) return false;
  for (; item.value.width() != width; item.groups.pop_back()) {
    item.value = spread(item.value, item.groups.back().by, item.groups.back().width);
  }
  return true;
}

void match_widths(Place place, Items& items) {
  const bool has_elastic = std::ranges::any_of(items, &Item::is_elastic);
  const Item* longest = nullptr;
  const auto spreads_to = [](const Item& item, Size width) {
    return item.value.width() == width ||
           std::ranges::count(item.groups, width, &Item::Grouping::width) != 0;
  };
  for (const Item& item : items) {
    if (!item.has_columns() || item.is_elastic) continue;
    if (longest == nullptr || spreads_to(*longest, item.value.width())) longest = &item;
  }
  if (longest == nullptr) return;
  // `col` counts the columns of the row, and not its groups.
  Size width = has_elastic && !longest->groups.empty() ? longest->groups.front().width
                                                       : longest->value.width();
  for (const Item& item : items) {
    if (!item.has_columns() || item.is_elastic || spreads_to(item, width)) continue;
    // Groups of different sizes meet at their columns.
    if (longest->groups.empty() || !spreads_to(item, longest->groups.front().width)) {
      fault_at(place, "a row of {} meets one of {}; make them equal with a slice, concat or repeat",
               columns_text(longest->value.width()), columns_text(item.value.width()));
    }
    width = longest->groups.front().width;
  }
  for (Item& item : items) fit(item, width);
}

void require_groups(const Piece& call, Size width, Rules& rules) {
  const Size by = *call.by;
  rules.add(
      {FitRule::Kind::positive, by, call.place, formatted("by={} must be at least 1", by.text())});
  const std::optional<Size> groups = width.over(by);
  if (!groups)
    fault_at(call.place, "by={} must be a number, or a fraction of the row's {}", by.text(),
             columns_text(width));
  if (by.is_constant() && std::has_single_bit<std::uint64_t>(by.number())) return;
  rules.add({FitRule::Kind::whole, *groups, call.place,
             formatted("by={} must be a power of two, or divide the row's {}", by.text(),
                       columns_text(width))});
}

Value slice_of(const Piece& piece, Value x, Rules& rules) {
  if (!varies_by_column(x.axes()))
    fault_at(piece.place, "this is the same along the row, so it has no slices");
  const Size width = x.width();
  const auto from_start = [&](Size bound) {
    if (bound.at(max_cols) >= 0) return bound;
    rules.add({FitRule::Kind::positive, bound * -1, piece.place,
               formatted("{} counts from the end, so it must be negative", bound.text())});
    rules.require_whole(piece.place, width);
    return width + bound;
  };
  const Size start = from_start(piece.size.value_or(Size(0)));
  const Size stop = from_start(piece.stop.value_or(width));
  const std::string need =
      formatted("the slice from {} to {} must lie within the row's {}, and not be empty",
                start.text(), stop.text(), columns_text(width));
  rules.add({FitRule::Kind::not_negative, start, piece.place, need});
  rules.add({FitRule::Kind::not_negative, width - stop, piece.place, need});
  rules.add({FitRule::Kind::positive, stop - start, piece.place, need});

  const auto step = static_cast<std::int64_t>(piece.number);
  Size count = (stop - start) / step;
  if (count.is_constant()) {
    count = Size(count.number());
  } else if (step > 1 && stop.at(0) % step == 0) {
    // So x[0::2] and x[1::2] have one width.
    count = (stop - start + Size((start.at(0) % step + step) % step)) / step;
    const std::string even = formatted("the step {} must divide the {} that it goes through", step,
                                       columns_text(count * step));
    rules.add({FitRule::Kind::whole, count, piece.place, even});
    rules.add({FitRule::Kind::whole, (start - Size(start.at(0))) / step, piece.place, even});
  }
  return start == Size(0) && step == 1 && count == width ? x : slice(x, {start, step}, count);
}

std::optional<Value> rearrange(const Piece& call, Items& arguments, Rules& rules) {
  if (call.name == "concat") return concat(call, arguments, rules);
  if (call.name == "interleave") return interleave(call, arguments, rules);
  if (call.name == "repeat") return repeat(call, arguments[0].value, rules);
  if (call.name == "top") return top_of(call, arguments[0].value, rules);
  if (call.name == "hadamard") return hadamard_of(call, arguments[0].value, rules);
  if (call.name == "pick") return pick_of(call, arguments);
  if (call.name == "scatter") return scatter_of(call, arguments);
  if (call.name == "load") return load(call, arguments);
  return std::nullopt;
}

}  // namespace rowjit::detail
