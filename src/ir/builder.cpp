#include "ir/builder.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "ir/values.hpp"
#include "support/elements.hpp"
#include "support/errors.hpp"
#include "support/overloaded.hpp"
#include "support/text.hpp"

namespace rowjit::detail {

Node Value::node() const { return builder->so_far().nodes[id]; }
Axes Value::axes() const { return builder->so_far().nodes[id].axes; }
Type Value::type() const { return builder->so_far().nodes[id].type; }
Size Value::width() const { return builder->so_far().nodes[id].width; }

Value Value::argument(std::size_t index) const {
  return {builder, builder->so_far().nodes[id].arguments.at(index)};
}

Value Value::named(std::string name) const {
  builder->rename(*this, std::move(name));
  return *this;
}

ProgramBuilder::ProgramBuilder(std::string name, std::vector<Operand> operands)
    : program_{std::move(name), std::move(operands), {}, {}} {}

DType ProgramBuilder::dtype_of(std::string_view operand) const {
  return program_.operands[index_of(operand)].dtype.value();
}

std::optional<double> ProgramBuilder::compiled_value(std::string_view operand) const {
  const Operand& number = program_.operands[index_of(operand)];
  return number.is_compiled ? std::optional(number.default_value) : std::nullopt;
}

Value ProgramBuilder::input(std::string_view operand, std::optional<Value> index) {
  const Value loaded =
      add(action::Input{index_of(operand)}, index ? std::vector{*index} : std::vector<Value>{});
  return dtype_of(operand) == DType::boolean ? convert(Type::boolean, loaded) : loaded;
}

std::optional<Value> ProgramBuilder::optional_input(std::string_view operand) {
  return has(operand) ? std::optional(input(operand)) : std::nullopt;
}

Value ProgramBuilder::constant(double value) {
  return add(action::Constant{static_cast<float>(value), Type::real}, {});
}

Value ProgramBuilder::integer(std::int64_t value) {
  return add(action::Constant{static_cast<double>(value), Type::integer}, {});
}

Value ProgramBuilder::column_count(Size of) { return add(action::ColumnCount{false, of}, {}); }

Value ProgramBuilder::exact_column_count(Size of) { return add(action::ColumnCount{true, of}, {}); }

Value ProgramBuilder::column_index(Size width) { return add(action::ColumnIndex{}, {}, width); }

void ProgramBuilder::skip_rows_where(Value condition) { program_.skip = condition.id; }

void ProgramBuilder::read_rows_until(Value end) { program_.reach = end.id; }

void ProgramBuilder::output(std::string_view name, Value value, std::optional<Value> index) {
  if (!has(name)) return;
  const std::size_t number = index_of(name);
  const Operand& operand = program_.operands[number];
  const bool sums_columns = is_summed(operand) && operand.extent != Extent::scalar;
  if (value.axes() != (sums_columns ? Extent::per_column : operand.extent) ||
      (varies_by_column(value.axes()) && value.width() != program_.width_of(number))) {
    reject("{}: the value of {} does not have that output's extent", program_.name, name);
  }
  if (sums_columns && !value.node().is<action::SumRows>()) {
    reject("{}: the per-column output {} must be a sum over rows", program_.name, name);
  }
  const Type type = is_integer(dtype_of(name)) ? Type::integer : Type::real;
  output({number, convert(type, value).id, index ? std::optional(index->id) : std::nullopt});
}

Value ProgramBuilder::add(Action action, const std::vector<Value>& arguments,
                          std::optional<Size> width) {
  Node node{std::move(action), {}};
  for (const Value argument : arguments) {
    node.arguments.push_back(argument.id);
    const Node& source = program_.nodes[argument.id];
    node.stage = std::max(node.stage, source.stage);
    node.needs_row |= source.needs_row;
    node.is_late |= source.is_late;
  }
  const bool exchanges = node.ends_stage();
  if (exchanges) ++node.stage;
  node.axes = axes_of(node);
  if (varies_by_column(node.axes)) node.width = width ? *width : width_of(node);
  node.type = type_of(node);
  const auto* sum = std::get_if<action::SumRows>(&node.action);
  if (node.is_late && (!node.axes.empty() || sum != nullptr)) {
    reject("{}: a sum over rows that reads them can only go into a scalar output", program_.name);
  }
  node.is_late |= sum != nullptr && sum->kind != action::SumKind::early;
  node.needs_row |= node.axes == Extent::matrix || exchanges || node.is_late;

  const auto [known, is_new] =
      known_.try_emplace({node.action, node.arguments, node.width}, program_.nodes.size());
  if (is_new) program_.nodes.push_back(std::move(node));
  return {this, known->second};
}

void ProgramBuilder::inherit(Value value, const Node& original) {
  Node& node = program_.nodes[value.id];
  if (!original.name.empty()) node.name = original.name;
  node.is_unfused |= original.is_unfused;
}

void ProgramBuilder::rename(Value value, std::string name) {
  program_.nodes[value.id].name = std::move(name);
}

Value ProgramBuilder::with_slope(Value result, Slope slope) {
  slopes_.try_emplace(result.id, slope);
  return result;
}

std::optional<Slope> ProgramBuilder::slope_of(Value result) const {
  const auto found = slopes_.find(result.id);
  return found != slopes_.end() ? std::optional(found->second) : std::nullopt;
}

Program ProgramBuilder::finish() && {
  std::vector<Node> all = std::exchange(program_.nodes, {});
  std::vector<bool> is_needed(all.size());
  std::vector<NodeId*> roots;
  for (Output& output : program_.outputs) {
    roots.push_back(&output.value);
    if (output.index) roots.push_back(&*output.index);
    if (output.columns) roots.push_back(&*output.columns);
  }
  if (program_.skip) roots.push_back(&*program_.skip);
  if (program_.reach) roots.push_back(&*program_.reach);
  for (const NodeId* root : roots) is_needed[*root] = true;
  for (NodeId id = all.size(); id-- > 0;) {
    if (!is_needed[id]) continue;
    for (const NodeId argument : all[id].arguments) is_needed[argument] = true;
  }

  std::vector<NodeId> new_id(all.size());
  for (NodeId id = 0; id < all.size(); ++id) {
    if (!is_needed[id]) continue;
    new_id[id] = program_.nodes.size();
    for (NodeId& argument : all[id].arguments) argument = new_id[argument];
    program_.nodes.push_back(std::move(all[id]));
  }
  for (NodeId* root : roots) *root = new_id[*root];
  return std::move(program_);
}

std::size_t ProgramBuilder::index_of(std::string_view operand) const {
  const auto found = std::ranges::find(program_.operands, operand, &Operand::name);
  if (found == program_.operands.end()) {
    reject("{}: {}", program_.name, unknown_name("operand", operand, names_in(program_.operands)));
  }
  return static_cast<std::size_t>(found - program_.operands.begin());
}

Axes ProgramBuilder::axes_of(const Node& node) const {
  const auto of_argument = [&](std::size_t i) { return program_.nodes[node.arguments[i]].axes; };
  const auto require_along_row = [&](std::size_t operands, std::size_t end) {
    for (std::size_t i = 0; i < end; ++i) {
      if (varies_by_column(of_argument(i)) != (i < operands)) {
        reject("{}: what is reduced or picked varies along the row, and its parameters do not",
               program_.name);
      }
    }
  };
  Axes joint;
  for (std::size_t i = 0; i < node.arguments.size(); ++i) joint = joint | of_argument(i);
  return std::visit(
      Overloaded{
          [&](action::Input input) { return detail::axes_of(program_.operands[input.operand]); },
          [&](action::ColumnIndex) -> Axes { return Axis::column; },
          [&](action::RowNumber) -> Axes { return Axis::row; },
          [&](action::Draw) -> Axes {
            require_along_row(1, node.arguments.size());
            return Axis::row;
          },
          [&](action::Broadcast broadcast) { return joint | broadcast.axes; },
          [&](action::Pick) {
            require_along_row(1, 1);
            return of_argument(1) | Axis::row;
          },
          [&](const action::Reduce& call) -> Axes {
            require_along_row(call.operands(), node.arguments.size());
            return call.by ? Extent::matrix : Extent::per_row;
          },
          [&](action::SumRows) { return joint.without(Axis::row); },
          [&](const auto&) { return node.is_kept() ? Axes(Extent::matrix) : joint; }},
      node.action);
}

Size ProgramBuilder::width_of(const Node& node) const {
  if (node.is<action::Input>()) return program_.width_of(node.as<action::Input>().operand);
  std::optional<Size> width;
  for (const NodeId id : std::span(node.arguments).subspan(node.is<action::Pick>() ? 1 : 0)) {
    const Node& argument = program_.nodes[id];
    if (!varies_by_column(argument.axes)) continue;
    if (width.value_or(argument.width) != argument.width) {
      reject("{}: a value of {} columns meets one of {}", program_.name, width->text(),
             argument.width.text());
    }
    width = argument.width;
  }
  return width.value_or(Size::cols());
}

Type ProgramBuilder::type_of(const Node& node) const {
  const auto integer_if = [](bool holds) { return holds ? Type::integer : Type::real; };
  const Node& first = node.arguments.empty() ? node : program_.nodes[node.arguments.front()];
  const Node& last = node.arguments.empty() ? node : program_.nodes[node.arguments.back()];
  return std::visit(
      Overloaded{[&](action::Input input) {
                   return integer_if(is_integer(program_.operands[input.operand].dtype.value()));
                 },
                 [&](action::Constant constant) { return constant.type; },
                 [&](action::ColumnCount count) { return integer_if(count.is_exact); },
                 [&](action::ColumnIndex) { return Type::integer; },
                 [&](action::Top) { return Type::integer; },
                 [&](action::RowNumber) { return Type::integer; },
                 [&](action::Draw) { return Type::integer; },
                 [&](action::Round) { return Type::real; },
                 [&](action::Fetch fetch) {
                   return first.is<action::Top>() && fetch.component == 1 ? Type::real : first.type;
                 },
                 [&](action::Reduce call) {
                   return integer_if(call.reduction->gives == ReductionInfo::Gives::integer);
                 },
                 [&](action::Apply call) {
                   const Typing typing = call.function->typing;
                   if (typing == Typing::to_real || typing == Typing::random) return Type::real;
                   if (typing == Typing::to_integer) return Type::integer;
                   return typing == Typing::comparison ? Type::boolean : last.type;
                 },
                 [&](const auto&) { return first.type; }},
      node.action);
}

}  // namespace rowjit::detail
