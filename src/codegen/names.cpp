#include "codegen/names.hpp"

#include <algorithm>
#include <array>

#include "support/format.hpp"
#include "support/overloaded.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// Of the names that generated code uses, those that a built-in operation might want. A formula's
// names end in an underscore, as no others do.
bool is_reserved(std::string_view name) {
  constexpr std::array<std::string_view, 18> fixed{
      "draw", "last_kept", "numbers", "at",    "infinity", "realigned", "row",  "rows", "phase",
      "slab", "slabs",     "steps",   "store", "strip",    "strips",    "sums", "tile", "times"};
  const auto has_it = [&](const FunctionInfo& info) { return info.cuda.text == name; };
  return std::ranges::count(fixed, name) != 0 || std::ranges::any_of(all_functions(), has_it);
}

constexpr std::size_t longest_description = 26;

// How an operator is read aloud; a function is read as it is written.
std::string word_for(Function function) {
  static constexpr std::array<std::array<std::string_view, 2>, 16> words{{{"+", "plus"},
                                                                          {"-", "minus"},
                                                                          {"*", "times"},
                                                                          {"/", "over"},
                                                                          {"//", "over"},
                                                                          {"%", "mod"},
                                                                          {"<<", "shifted"},
                                                                          {">>", "shifted"},
                                                                          {"&", "and"},
                                                                          {"|", "or"},
                                                                          {"==", "is"},
                                                                          {"!=", "is_not"},
                                                                          {"<", "below"},
                                                                          {"<=", "at_most"},
                                                                          {">", "above"},
                                                                          {">=", "at_least"}}};
  const auto found =
      std::ranges::find(words, function->name.text, [](const auto& pair) { return pair[0]; });
  return std::string(found != words.end() ? (*found)[1] : function->name.text);
}

std::string noun_for(Function function) {
  if (function == Function::add) return "sum_of_terms";
  if (function == Function::subtract) return "difference";
  if (function == Function::multiply) return "product";
  return function == Function::divide ? "quotient" : "condition";
}

std::string phrase(std::vector<std::string> words) {
  std::erase(words, "");
  return join(words, "_");
}

// Puts into words how a value is made, going down `depth` calls. Empty where it has none.
struct Describer {
  const Program& program;

  std::string of(NodeId id, int depth) const {
    const Node& node = program.nodes[id];
    if (depth < 0) return "";
    if (!node.name.empty() && !node.is<action::Input>())
      return node.name.substr(0, node.name.find_last_not_of('_') + 1);
    const auto first = [&] { return of(node.arguments[0], depth - 1); };
    return std::visit(
        Overloaded{
            [&](action::Input input) { return program.operands[input.operand].name; },
            [&](action::Constant) { return std::string(); },
            [&](action::ColumnCount) { return std::string("cols"); },
            [&](action::ColumnIndex) { return std::string("col"); },
            [&](action::RowNumber) { return std::string("row_number"); },
            [&](action::Draw) {
              return phrase({"drawn", first()});
            },
            [&](const action::Hadamard&) {
              return phrase({"transformed", first()});
            },
            [&](action::Apply) { return of_call(node, depth); },
            [&](action::Round round) {
              return phrase({first(), "as", std::string(name_of(round.dtype))});
            },
            [&](action::Pick) {
              return phrase({"picked", first()});
            },
            [&](const action::Top&) {
              return phrase({"top", first()});
            },
            [&](action::Scatter) {
              return phrase({"scattered", first()});
            },
            [&](action::Component component) { return of_state(node, component.index, depth); },
            [&](action::Fetch fetch) { return of_state(node, fetch.component, depth); },
            [&](action::SumRows) {
              return phrase({"all", first()});
            },
            [&](const auto&) { return of(node.arguments[0], depth); }},
        node.action);
  }

  std::string of_state(const Node& reader, std::size_t component, int depth) const {
    const Node& state = program.nodes[reader.arguments[0]];
    const std::string operand = of(state.arguments[0], depth - 1);
    if (state.is<action::Scatter>()) return phrase({"scattered", operand});
    if (state.is<action::Hadamard>()) return phrase({"transformed", operand});
    if (state.is<action::Top>()) return phrase({component == 0 ? "winner" : "best", operand});
    const Reduction reduction = state.reduction();
    const std::string_view member = reduction->cuda.components.at(component);
    const bool is_only = reduction->cuda.components[1].empty();
    return phrase(
        {std::string(is_only ? reduction->name.text : member.substr(member.find('.') + 1)),
         operand});
  }

  std::string of_call(const Node& call, int depth) const {
    const Function function = call.function();
    const NodeId a = call.arguments[0];
    const NodeId b = call.arguments[function->arity > 1 ? 1 : 0];
    if (function == Function::to_real) return phrase({"real", of(a, depth - 1)});
    if (function == Function::to_integer) return phrase({"whole", of(a, depth - 1)});
    if (function == Function::where) return phrase({"chosen", of(b, depth - 1)});
    if (function->arity == 1 || function->cuda.precedence == 0)
      return phrase({word_for(function), of(a, depth - 1)});
    if (function == Function::multiply && a == b) return phrase({of(a, depth - 1), "squared"});
    if (function == Function::divide && is_number(a) && program.nodes[b].is<action::ColumnCount>())
      return "one_over_cols";
    // A number changes too little of what a value is to be worth a word.
    if (is_number(b))
      return phrase({function->typing == Typing::comparison ? "tested" : "", of(a, depth)});
    if (is_number(a)) {
      return phrase({function == Function::divide     ? "inverse"
                     : function == Function::subtract ? "rest_of"
                                                      : "",
                     of(b, depth)});
    }
    const std::string left = of(a, depth - 1);
    const std::string right = of(b, depth - 1);
    return left.empty() || right.empty() ? "" : phrase({left, word_for(function), right});
  }

  bool is_number(NodeId id) const {
    const Node& node = program.nodes[id];
    return node.axes.empty() && node.name.empty() && !node.is<action::Input>();
  }
};

}  // namespace

std::string_view element_type(DType dtype) {
  if (dtype == DType::i32) return "int32";
  if (dtype == DType::u8) return "uint8";
  return dtype == DType::boolean ? "boolean" : name_of(dtype);
}

std::string plan_name(const Schedule& schedule, const Domain& domain) {
  return &domain == schedule.domains.data() ? "Plan" : formatted("Plan{}", domain.cols);
}

std::string row_name(const Schedule& schedule, const Domain& domain) {
  return &domain == schedule.domains.data() ? "row" : formatted("row.as<Plan{}>()", domain.cols);
}

Names::Names(const Program& program) : program_(program), variables_(program.nodes.size()) {
  // A per-row or scalar tensor leaves its plain name to the value that is loaded from it or stored
  // to it.
  for (const Operand& operand : program_.operands) {
    const bool is_named_value = !operand.is_number() && !varies_by_column(operand.extent);
    const char* suffix = !is_named_value ? mark() : operand.role == Role::input ? "_in" : "_out";
    parameters_.push_back(claim(operand.name + suffix));
  }
}

std::string Names::claim(std::string wanted) {
  // C++ keeps names with two underscores in a row for itself.
  const auto are_underscores = [](char a, char b) { return a == '_' && b == '_'; };
  wanted.erase(std::unique(wanted.begin(), wanted.end(), are_underscores), wanted.end());
  std::string name = wanted;
  for (int n = 2; is_reserved(name) || !taken_.insert(name).second; ++n) {
    name = wanted.ends_with('_') ? formatted("{}{}_", wanted, n) : formatted("{}_{}", wanted, n);
  }
  return name;
}

const std::string& Names::variable(NodeId id) {
  if (has_variable(id)) return variables_[id];
  const Node& node = program_.nodes[id];
  std::string wanted = node.name;
  if (const auto* input = std::get_if<action::Input>(&node.action)) {
    wanted =
        program_.operands[input->operand].name + (varies_by_column(node.axes) ? "_at" : mark());
  }
  for (const Output& output : program_.outputs) {
    const Node& stored = program_.nodes[output.value];
    const bool is_it =
        output.value == id || (stored.is<action::Broadcast>() && stored.arguments[0] == id);
    if (is_it && wanted.empty()) wanted = program_.operands[output.operand].name + "_value";
  }
  for (int depth = 3; wanted.empty(); --depth) {
    std::string words = Describer{program_}.of(id, depth);
    if (words.empty() && node.is<action::Apply>()) words = noun_for(node.function());
    if (depth == 0 || words.size() <= longest_description)
      wanted = (words.empty() ? "number" : words) + mark();
  }
  return variables_[id] = claim(wanted);
}

}  // namespace rowjit::detail
