#include "lang/counts.hpp"

#include <algorithm>
#include <cmath>

#include "ir/values.hpp"

namespace rowjit::detail {
namespace {

// A value made from several has the last of their kinds. A quotient is of counts and constants.
enum class Wholeness { small, count, quotient, fraction };

bool is_whole_number(double number) {
  return number == std::trunc(number) && std::abs(number) < 0x1p53;
}

bool gives(const Node& node, ReductionInfo::Gives result) {
  return node.is<action::Reduce>() && node.reduction()->gives == result;
}

bool adds_up(const Node& node) {
  return node.is<action::SumRows>() || gives(node, ReductionInfo::Gives::total);
}

bool moves_columns(const Node& node) {
  return node.is<action::Slice>() || node.is<action::Join>() || node.is<action::Repeat>();
}

// Whether whole arguments give a whole result.
bool keeps_whole(const Node& node) {
  if (node.is<action::Apply>()) {
    const Typing typing = node.function()->typing;
    return (typing != Typing::real && typing != Typing::rounding && typing != Typing::random) ||
           node.calls(Function::detach);
  }
  return node.is<action::Broadcast>() || node.is<action::Component>() || adds_up(node) ||
         moves_columns(node) || node.is<action::Guard>() ||
         gives(node, ReductionInfo::Gives::element);
}

Wholeness wholeness_of(const Node& node, const std::vector<Wholeness>& earlier) {
  if (const auto* constant = std::get_if<action::Constant>(&node.action)) {
    // An infinity stands for "none", as in min(where(x > 0, col, inf)).
    const bool is_whole = is_whole_number(constant->value) || std::isinf(constant->value);
    return is_whole ? Wholeness::small : Wholeness::quotient;
  }
  if (node.is<action::Apply>() && node.function()->typing == Typing::rounding) {
    const Wholeness unrounded = earlier[node.arguments[0]];
    return unrounded == Wholeness::quotient ? Wholeness::count : unrounded;
  }
  if (node.type == Type::boolean || node.calls(Function::sign)) return Wholeness::small;
  if (node.type == Type::integer || node.is<action::ColumnCount>()) return Wholeness::count;
  if (node.is<action::Pick>()) return earlier[node.arguments[0]];
  const bool divides = node.calls(Function::divide);
  if (!divides && !keeps_whole(node)) return Wholeness::fraction;
  Wholeness result = divides         ? Wholeness::quotient
                     : adds_up(node) ? Wholeness::count
                                     : Wholeness::small;
  for (const NodeId argument : node.arguments) result = std::max(result, earlier[argument]);
  return result;
}

Wholeness wholeness_of(Value x) {
  std::vector<Wholeness> found;
  for (NodeId id = 0; id <= x.id; ++id) {
    found.push_back(wholeness_of(x.builder->so_far().nodes[id], found));
  }
  return found.back();
}

using Integers = std::vector<std::optional<Value>>;

// `earlier` has the integer form of each node before x. Conditions stand for themselves.
std::optional<Value> integer_form(Value x, const Integers& earlier) {
  const Node node = x.node();
  if (node.type != Type::real) return x;
  if (const auto number = constant_of(x); number && is_whole_number(*number)) {
    return x.builder->integer(static_cast<std::int64_t>(*number));
  }
  if (node.is<action::ColumnCount>())
    return x.builder->exact_column_count(node.as<action::ColumnCount>().of);

  std::vector<Value> arguments;
  for (const NodeId argument : node.arguments) {
    if (!earlier[argument]) return std::nullopt;
    const bool is_choice = node.calls(Function::where) && arguments.empty();
    arguments.push_back(is_choice ? *earlier[argument]
                                  : convert(Type::integer, *earlier[argument]));
  }
  if (node.is<action::Reduce>() && node.reduction() == Reduction::sum)
    return row_integer_sum(arguments[0], node.as<action::Reduce>().by);
  if (moves_columns(node)) return x.builder->add(node.action, arguments, node.width);
  if (node.is<action::Component>() || node.calls(Function::to_real) || node.calls(Function::detach))
    return arguments[0];
  if (node.is<action::Broadcast>()) return broadcast(node.axes, arguments[0], node.width);
  const auto* call = std::get_if<action::Apply>(&node.action);
  if (call == nullptr || !keeps_whole(node)) return std::nullopt;
  return apply(call->function, arguments);
}

}  // namespace

bool is_whole(Value x) { return wholeness_of(x) <= Wholeness::count; }

bool is_count(Value x) { return wholeness_of(x) == Wholeness::count; }

bool has_integer_columns(Value x) {
  std::vector<bool> has;
  for (const Node& node : std::span(x.builder->so_far().nodes).first(x.id + 1)) {
    const bool is_source = node.is<action::Input>() || node.is_kept();
    const bool inherits =
        std::ranges::any_of(node.arguments, [&](NodeId id) -> bool { return has[id]; });
    has.push_back(node.type == Type::integer && varies_by_column(node.axes) &&
                  (is_source || inherits));
  }
  return has.back();
}

std::optional<Value> exact_integer(Value x) {
  std::vector<bool> is_needed(x.id + 1);
  is_needed.back() = true;
  for (NodeId id = x.id + 1; id-- > 0;) {
    const Node& node = x.builder->so_far().nodes[id];
    if (!is_needed[id] || node.type != Type::real) continue;
    for (const NodeId argument : node.arguments) is_needed[argument] = true;
  }
  Integers forms;
  for (NodeId id = 0; id <= x.id; ++id) {
    forms.push_back(is_needed[id] ? integer_form({x.builder, id}, forms) : std::nullopt);
  }
  return forms.back() ? std::optional(convert(Type::integer, *forms.back())) : std::nullopt;
}

}  // namespace rowjit::detail
