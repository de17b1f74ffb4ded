#include "program/builder.hpp"

#include <algorithm>
#include <utility>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

Extent broadcast(Extent a, Extent b) {
  const bool by_row = varies_by_row(a) || varies_by_row(b);
  if (varies_by_column(a) || varies_by_column(b)) {
    return by_row ? Extent::matrix : Extent::per_column;
  }
  return by_row ? Extent::per_row : Extent::scalar;
}

Value apply(Function function, std::initializer_list<Value> arguments) {
  return arguments.begin()->builder->add(action::Apply{function}, arguments);
}

Value reduce(Reduction reduction, std::string name, std::initializer_list<Value> arguments) {
  return arguments.begin()
      ->builder->add(action::Reduce{reduction}, arguments)
      .named(std::move(name));
}

Value component(Value state, std::size_t index) {
  return state.builder->add(action::Component{index}, {state});
}

// The compiler works this out. A division would be a dozen dependent instructions of every thread.
Value column_share(ProgramBuilder& p) {
  const Value one = p.constant(1);
  return one / p.column_count();
}

}  // namespace

Value Value::named(std::string name) const {
  builder->rename(*this, std::move(name));
  return *this;
}

ProgramBuilder::ProgramBuilder(std::string name, std::vector<Operand> operands)
    : program_{std::move(name), std::move(operands), {}, {}} {}

bool ProgramBuilder::has(std::string_view operand) const {
  return std::ranges::find(program_.operands, operand, &Operand::name) != program_.operands.end();
}

DType ProgramBuilder::dtype_of(std::string_view operand) const {
  return program_.operands[index_of(operand)].dtype.value();
}

Value ProgramBuilder::input(std::string_view operand) {
  const std::size_t index = index_of(operand);
  for (NodeId id = 0; id < program_.nodes.size(); ++id) {
    const auto* input = std::get_if<action::Input>(&program_.nodes[id].action);
    if (input != nullptr && input->operand == index) return {this, id};
  }
  return add(action::Input{index}, {});
}

Value ProgramBuilder::constant(float value) { return add(action::Constant{value}, {}); }

Value ProgramBuilder::column_count() { return add(action::ColumnCount{false}, {}); }

Value ProgramBuilder::exact_column_count() { return add(action::ColumnCount{true}, {}); }

Value ProgramBuilder::column_index() { return add(action::ColumnIndex{}, {}); }

void ProgramBuilder::skip_rows_where(Value condition) { program_.skip = condition.id; }

void ProgramBuilder::output(std::string_view operand, Value value) {
  if (!has(operand)) return;
  const std::size_t index = index_of(operand);
  if (program_.nodes[value.id].extent != program_.operands[index].extent) {
    reject("{}: the value of {} does not have that output's extent", program_.name, operand);
  }
  if (node(value).extent == Extent::per_column && !node(value).is<action::SumRows>()) {
    reject("{}: the per-column output {} must be a sum over rows", program_.name, operand);
  }
  program_.outputs.push_back({index, value.id});
}

Value ProgramBuilder::add(Action action, std::initializer_list<Value> arguments) {
  Node node{action, {}};
  for (const Value argument : arguments) {
    node.arguments.push_back(argument.id);
    const Node& source = program_.nodes[argument.id];
    node.stage = std::max(node.stage, source.stage);
    node.needs_row |= source.needs_row;
    node.is_late |= source.is_late;
  }
  if (node.is<action::Reduce>()) ++node.stage;
  node.extent = extent_of(node);
  if (node.is_late && (node.extent != Extent::scalar || node.is<action::SumRows>())) {
    reject("{}: a sum over rows that reads them can only go into a scalar output", program_.name);
  }
  node.needs_row |= node.extent == Extent::matrix || node.is<action::Reduce>();
  node.is_late |= node.is<action::SumRows>() && node.needs_row;
  program_.nodes.push_back(std::move(node));
  return {this, program_.nodes.size() - 1};
}

void ProgramBuilder::rename(Value value, std::string name) {
  program_.nodes[value.id].name = std::move(name);
}

Program ProgramBuilder::finish() && {
  std::vector<Node> all = std::exchange(program_.nodes, {});
  std::vector<bool> is_needed(all.size());
  for (const Output& output : program_.outputs) is_needed[output.value] = true;
  if (program_.skip) is_needed[*program_.skip] = true;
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
  for (Output& output : program_.outputs) output.value = new_id[output.value];
  if (program_.skip) program_.skip = new_id[*program_.skip];
  return std::move(program_);
}

std::size_t ProgramBuilder::index_of(std::string_view operand) const {
  const auto found = std::ranges::find(program_.operands, operand, &Operand::name);
  if (found == program_.operands.end()) {
    reject("{}: {}", program_.name, unknown_name("operand", operand, names_in(program_.operands)));
  }
  return static_cast<std::size_t>(found - program_.operands.begin());
}

Extent ProgramBuilder::extent_of(const Node& node) const {
  if (const auto* input = std::get_if<action::Input>(&node.action)) {
    return program_.operands[input->operand].extent;
  }
  if (node.is<action::ColumnIndex>()) return Extent::per_column;
  if (const auto* sum = std::get_if<action::SumRows>(&node.action)) {
    return sum->kind == action::SumKind::columns ? Extent::per_column : Extent::scalar;
  }
  if (node.is<action::Reduce>() || node.is<action::Pick>()) {
    for (std::size_t i = 0; i < node.arguments.size(); ++i) {
      if (varies_by_column(program_.nodes[node.arguments[i]].extent) != (i == 0)) {
        reject("{}: only the first argument of a reduction or a pick varies along the row",
               program_.name);
      }
    }
    return Extent::per_row;
  }
  Extent extent = Extent::scalar;
  for (const NodeId argument : node.arguments) {
    extent = broadcast(extent, program_.nodes[argument].extent);
  }
  return extent;
}

Value operator+(Value a, Value b) { return apply(Function::add, {a, b}); }
Value operator-(Value a, Value b) { return apply(Function::subtract, {a, b}); }
Value operator*(Value a, Value b) { return apply(Function::multiply, {a, b}); }
Value operator/(Value a, Value b) { return apply(Function::divide, {a, b}); }
Value equal(Value a, Value b) { return apply(Function::equal, {a, b}); }
Value less(Value a, Value b) { return apply(Function::less, {a, b}); }
Value tanh(Value x) { return apply(Function::tanh, {x}); }
Value abs(Value x) { return apply(Function::abs, {x}); }
Value sign(Value x) { return apply(Function::sign, {x}); }
Value exp(Value x) { return apply(Function::exp, {x}); }
Value log(Value x) { return apply(Function::log, {x}); }
Value rsqrt(Value x) { return apply(Function::rsqrt, {x}); }

Value where(Value condition, Value if_true, Value if_false) {
  return apply(Function::where, {condition, if_true, if_false});
}

Value round_to(DType dtype, Value x) {
  return dtype == DType::f32 ? x : x.builder->add(action::Round{dtype}, {x});
}

Value pick(Value x, Value column) { return x.builder->add(action::Pick{}, {x, column}); }

Value row_sum(Value x) { return component(reduce(Reduction::sum, "total", {x}), 0); }
Value row_max(Value x) { return component(reduce(Reduction::max, "largest", {x}), 0); }
Value row_min(Value x) { return component(reduce(Reduction::min, "smallest", {x}), 0); }

Value row_mean(Value x) {
  const Value sum = row_sum(x);
  return sum * column_share(*x.builder);
}

Value sum_over_rows(Value x) {
  using action::SumKind;
  const Node& term = x.builder->node(x);
  const SumKind scalar = term.needs_row ? SumKind::late : SumKind::early;
  return x.builder->add(action::SumRows{term.extent == Extent::matrix ? SumKind::columns : scalar},
                        {x});
}

MaxSumExp row_max_sum_exp(Value x, Value rate) {
  const Value state = reduce(Reduction::max_sum_exp, "exponentials", {x, rate});
  return {component(state, 0), component(state, 1)};
}

MaxSumExp row_max_sum_exp(Value x) { return row_max_sum_exp(x, x.builder->constant(1)); }

Moments row_moments(Value x) {
  const Value state = reduce(Reduction::moments, "moments", {x});
  return {component(state, 0), component(state, 1) * column_share(*x.builder)};
}

}  // namespace rowjit::detail
