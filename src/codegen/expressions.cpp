#include "codegen/expressions.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "ir/traversal.hpp"
#include "plan/domains.hpp"
#include "plan/shared_memory.hpp"
#include "support/overloaded.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// Past this, an expression gets a variable, so that lines stay readable.
constexpr std::size_t longest_expression = 110;

std::string type_of(const Operand& operand, bool is_strided) {
  const DType dtype = operand.dtype.value();
  if (operand.is_number()) return dtype == DType::f32 ? "float" : std::string(name_of(dtype));
  constexpr std::array shapes{"Scalar", "PerRow", "PerColumn", "Matrix", "Matrix", "Matrix"};
  return formatted(
      "{}{}<{}{}>", is_strided ? "Strided" : "",
      is_table(operand) ? "Table" : shapes.at(static_cast<std::size_t>(operand.extent)),
      operand.role == Role::input ? "const " : "", element_type(dtype));
}

std::string literal(Type type, double number) {
  if (type == Type::integer) return formatted("{}LL", static_cast<std::int64_t>(number));
  if (std::isnan(number)) return "not_a_number()";
  if (std::isinf(number)) return number > 0 ? "infinity()" : "-infinity()";
  const std::string digits = formatted("{}", static_cast<float>(number));
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

}  // namespace

Expressions::Expressions(const Schedule& schedule, const KernelPlan& plan, Lines& out)
    : schedule_(schedule), plan_(plan), out_(out), uses_(program_.nodes.size()) {
  for (const Node& node : program_.nodes) {
    for (const NodeId argument : node.arguments) ++uses_[argument];
  }
  for (const Output& output : program_.outputs) ++uses_[output.value];
}

std::string Expressions::row_value(NodeId id) { return text_of(id).code; }

std::string Expressions::length_of(Size size) const {
  const bool is_launched = plan_.least_cols != 0 && size == Size::cols();
  return is_launched ? "rows.cols" : std::to_string(size.at(schedule_.cols));
}

std::string Expressions::signature(const std::string& entry) const {
  std::vector<std::string> parameters{"Rows rows"};
  for (std::size_t i = 0; i < program_.operands.size(); ++i) {
    parameters.push_back(type_of(program_.operands[i], plan_.strided.has(i)) + " " + parameter(i));
  }
  if (schedule_.numbers_rows) parameters.emplace_back("RowNumbers numbers");
  if (plan_.in_slabs())
    parameters.push_back(formatted("Slabs<{}> slabs", plan_.slabs.panels.size()));
  if (schedule_.sums.any()) parameters.emplace_back("Sums sums");
  if (plan_.is_spread) parameters.emplace_back("Steps steps");
  if (plan_.sums_in_strips) parameters.emplace_back("Strips strips");
  return formatted("{}({})", entry, join(parameters, ",\n" + std::string(entry.size() + 1, ' ')));
}

std::string Expressions::parameters_of(NodeId reduction) {
  const Node& node = program_.nodes[reduction];
  std::vector<std::string> parameters;
  for (std::size_t i = node.as<action::Reduce>().operands(); i < node.arguments.size(); ++i) {
    parameters.push_back(row_value(node.arguments[i]));
  }
  return parameters.empty() ? "" : formatted("{{{}}}", join(parameters, ", "));
}

void Expressions::declare_invariants(const Pass& pass) {
  for (const NodeId id : pass.invariants) {
    const Text text = text_of(id);
    const bool is_computed = program_.nodes[id].is<action::Apply>();
    if (is_computed && !names_.has_variable(id)) texts_[id] = declare(id, text);
  }
}

std::vector<std::string> Expressions::results_of(const Pass& pass, const Tiles& tiles) {
  std::vector<int> uses_here(program_.nodes.size());
  for (const NodeId root : pass.results) ++uses_here[root];
  const std::vector<int> as_result = uses_here;
  for (const NodeId id : pass.body) {
    for (const NodeId argument : arguments_at_column(program_.nodes[id])) ++uses_here[argument];
  }

  // A pick's own pass may have some of the values of the one that it lies in, at another column.
  const auto outer = texts_;
  for (const NodeId id : pass.body) {
    const Node& node = program_.nodes[id];
    Text text = tiles.contains(id)
                    ? Text{tiles.at(id) + "[at]", 0, node.as<action::Input>().part.repeat == 1}
                    : spell(id);
    const bool has_variable = node.is<action::Pick>() || node.is_local() || node.is_kept();
    // A result has a line to itself anyway.
    const bool is_long = as_result[id] == 0 && text.code.size() > longest_expression;
    const bool needs_name = uses_here[id] > 1 || !node.name.empty() || is_long;
    texts_[id] = needs_name && !has_variable ? declare(id, text) : std::move(text);
  }
  std::vector<std::string> results;
  results.reserve(pass.results.size());
  for (const NodeId root : pass.results) {
    const Text& text = texts_.at(root);
    results.push_back(text.is_vector ? text.code : formatted("at.spread({})", text.code));
  }
  texts_ = outer;
  return results;
}

std::string Expressions::whole_row(std::size_t operand, std::optional<NodeId> index) {
  if (!index) return formatted("part_of(row, {})", parameter(operand));
  return formatted("part_of(row, {}, {}){}", parameter(operand), row_value(*index),
                   program_.operands[operand].form->is_zero_outside ? ".or_zeros()" : "");
}

std::string Expressions::place_of(NodeId input) {
  const Node& node = program_.nodes[input];
  const auto [operand, part] = node.as<action::Input>();
  return place_of(operand, program_.index_of(node), part, input,
                  program_.guard_of(node).has_value());
}

std::string Expressions::place_of(const Output& output) {
  return place_of(output.operand, output.index, output.part, output.value, false);
}

std::string Expressions::place_of(std::size_t operand, std::optional<NodeId> index, Part part,
                                  NodeId value, bool needs_part) {
  if (schedule_.is_plain)
    return panels_.contains(operand) ? panels_.at(operand) : parameter(operand);
  // Only picks have a width of which there is no domain.
  const Domain* domain = schedule_.domain_of(value);
  const DomainPlan shape =
      domain != nullptr ? plan_for(schedule_, *domain, plan_) : DomainPlan{1, 1, false};
  const bool is_piecewise = (!shape.is_shifted || part.step > 1) && part.repeat == 1 &&
                            shape.vector_width * part.step > 1 &&
                            !is_aligned(schedule_, operand, part, plan_);
  if (!needs_part && !index && part == Part{} && !is_piecewise) return parameter(operand);
  std::string place = whole_row(operand, index);
  if (part.start > 0) place += formatted(".from({})", part.start);
  if (part.step > 1) place += formatted(".interleaved<{}>()", part.step);
  if (part.repeat > 1) place += formatted(".repeated<{}>()", part.repeat);
  return is_piecewise ? place + ".piecewise()" : place;
}

const Expressions::Text& Expressions::text_of(NodeId id) {
  if (const auto known = texts_.find(id); known != texts_.end()) return known->second;
  const Node& node = program_.nodes[id];
  const Text text = spell(id);
  if (node.is<action::Pick>() || node.is<action::Draw>()) return texts_[id] = text;
  const bool is_load = node.is<action::Input>() && node.axes == Extent::per_row;
  const bool is_shared = uses_[id] > 1 && (node.is<action::Apply>() || node.is<action::Round>() ||
                                           node.is<action::Broadcast>() || node.is_late);
  const bool needs_name =
      is_load || is_shared || !node.name.empty() || text.code.size() > longest_expression;
  return texts_[id] = needs_name ? declare(id, text) : text;
}

Expressions::Text Expressions::spell(NodeId id) {
  const Node& node = program_.nodes[id];
  const auto of_first = [&](std::string_view function) {
    const Text& first = text_of(node.arguments[0]);
    return Text{formatted("{}({})", function, first.code), 0, first.is_vector};
  };
  return std::visit(
      Overloaded{
          [&](action::Input) { return spell_input(id); },
          [&](action::Constant constant) { return Text{literal(node.type, constant.value)}; },
          [&](action::ColumnCount count) {
            // What the compiler works out from a constant may have other bits.
            if ((plan_.least_cols != 0 || (plan_.is_invariant && schedule_.is_plain)) &&
                count.of == Size::cols())
              return Text{count.is_exact ? "i64{rows.cols}" : "to_real(i64{rows.cols})"};
            return Text{literal(node.type, static_cast<double>(count.of.at(schedule_.cols)))};
          },
          [&](action::Broadcast) {
            const NodeId value = node.arguments[0];
            const bool widens =
                varies_by_column(node.axes) && !varies_by_column(program_.nodes[value].axes);
            return widens ? Text{of_first("at.spread").code, 0, true} : text_of(value);
          },
          [&](action::ColumnIndex index) {
            return Text{
                formatted("at.columns({})", index.start > 0 ? std::to_string(index.start) : ""), 0,
                true};
          },
          [&](action::SumRows sum) {
            const bool is_early = sum.kind == action::SumKind::early;
            const std::vector<NodeId>& sums = is_early ? schedule_.early_sums : schedule_.late_sums;
            const auto index = std::ranges::find(sums, id) - sums.begin();
            return Text{is_early ? formatted("sums.early[{}]", index)
                                 : formatted("sum_terms<Plan>(sums, {})", index)};
          },
          [&](action::Apply call) {
            return spell_call(node.is_unfused ? Spelling("times") : call.function->cuda, node);
          },
          [&](action::Round round) {
            return of_first(formatted("round_to<{}>", element_type(round.dtype)));
          },
          [&](action::Phase phase) {
            return of_first(
                formatted("phase<{}, {}>", phase.index,
                          program_.nodes[node.arguments[0]].as<action::Input>().part.step));
          },
          [&](action::Component component) {
            const Node& state = program_.nodes[node.arguments[0]];
            return Text{formatted("{}{}.{}", names_.variable(node.arguments[0]),
                                  state.is_local() ? "[at]" : ".state",
                                  state.reduction()->cuda.components.at(component.index))};
          },
          [&](action::Fetch) { return spell_fetch(node); },
          [&](action::Pick) { return declare_pick(id); },
          [&](action::RowNumber) { return Text{"numbers.of(row.index())"}; },
          [&](action::Draw) { return Text{names_.variable(id)}; },
          // The kernel has declared a scatter, a transform or a local reduction.
          [&](const auto&) {
            return Text{names_.variable(id) + "[at]", 0, true};
          },
      },
      node.action);
}

Expressions::Text Expressions::spell_input(NodeId id) {
  const Node& node = program_.nodes[id];
  const auto [operand, part] = node.as<action::Input>();
  if (node.axes.empty()) return {parameter(operand)};
  if (!varies_by_column(node.axes)) {
    const auto index = program_.index_of(node);
    return {index ? whole_row(operand, index) + ".value()"
                  : formatted("row.load({})", parameter(operand))};
  }
  const auto guard = program_.guard_of(node);
  return {formatted("at.load({}{})", place_of(id), guard ? ", " + text_of(*guard).code : ""), 0,
          part.repeat == 1};
}

Expressions::Text Expressions::spell_fetch(const Node& node) {
  const auto [component, part] = node.as<action::Fetch>();
  const Node& kept = program_.nodes[node.arguments[0]];
  const std::string& name = names_.variable(node.arguments[0]);
  std::string member;
  if (kept.is<action::Top>()) member = component == 0 ? ".column()" : ".value()";
  if (kept.is<action::Reduce>())
    member = formatted(".{}", kept.reduction()->cuda.components.at(component));
  if (stays_in_registers(schedule_, plan_, node.arguments[0])) return {name + member};
  return {formatted("fetch<{}, {}, {}>(at, [&](u32 i) {{ return {}[i]{}; }})", part.start,
                    part.step, part.repeat, name, member),
          0, part.repeat == 1};
}

Expressions::Text Expressions::spell_call(Spelling spelling, const Node& call) {
  const bool chains = call.arguments.size() > 1 && call.function()->typing != Typing::comparison;
  std::vector<std::string> parts;
  bool is_vector = false;
  for (const NodeId argument : call.arguments) {
    const Text& text = text_of(argument);
    is_vector |= text.is_vector;
    // Floating-point operators do not associate, so a right operand keeps its parentheses.
    // Around a comparison's operands and under a prefix, they spare the reader and the compiler
    // doubt.
    const bool is_left = parts.empty() && chains;
    const int needed = spelling.precedence + (is_left ? 0 : 1);
    const bool is_loose =
        spelling.precedence != 0 && text.precedence != 0 && text.precedence < needed;
    parts.push_back(is_loose ? formatted("({})", text.code) : text.code);
  }
  const std::string code = spelling.precedence == 0
                               ? formatted("{}({})", spelling.text, join(parts, ", "))
                           : parts.size() == 1 ? std::string(spelling.text) + parts[0]
                                               : join(parts, formatted(" {} ", spelling.text));
  return {code, spelling.precedence, is_vector};
}

Expressions::Text Expressions::declare(NodeId id, const Text& text) {
  const std::string& name = names_.variable(id);
  out_.add("const auto {} = {};", name, text.code);
  return {name, 0, text.is_vector};
}

Expressions::Text Expressions::declare_pick(NodeId id) {
  const Pass& pass = schedule_.inner_passes.at(id);
  const Text columns = text_of(program_.nodes[id].arguments[1]);
  declare_invariants(pass);
  const std::int64_t width = schedule_.width_of(pass.results[0]);
  const std::string& name = names_.variable(id);
  out_.open("const auto {} = row.pick{}({}, [&](auto at) {{", name,
            width == schedule_.domains.front().cols ? "" : formatted("<{}>", width), columns.code);
  out_.add("return {};", results_of(pass).front());
  out_.close("}});");
  return {name, 0, columns.is_vector};
}

}  // namespace rowjit::detail
