#include "rowjit/formula_builder.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "ops/catalog/formula_operations.hpp"
#include "support/text.hpp"

namespace rowjit {
namespace detail {

struct ExpressionNode {
  std::string word;  // a name, a number, an operator or a function
  std::vector<std::shared_ptr<const ExpressionNode>> arguments{};
  std::size_t depth = 0;
  std::vector<std::string> keywords{};  // of its last arguments
  bool is_given_name = false;           // one that an operand may hide

  static const ExpressionNode& of(const Expression& expression) {
    if (!expression.node_) reject("an Expression is used after it was moved from");
    return *expression.node_;
  }

  void add(const Expression& argument) {
    depth = std::max(depth, of(argument).depth + 1);
    if (depth > max_formula_steps)
      reject("a formula may have at most {} operators and calls", max_formula_steps);
    arguments.push_back(argument.node_);
  }

  static Expression leaf(std::string word) {
    return Expression(std::make_shared<const ExpressionNode>(ExpressionNode{std::move(word)}));
  }
};

namespace {

// An operand with one of these names would hide what the builder means by it.
constexpr std::array<std::string_view, 5> own_words{"col", "cols", "rows", "inf", "nan"};

std::string spelt(const ExpressionNode& node, std::vector<std::string> parts) {
  auto part = parts.end() - std::ssize(node.keywords);
  for (const std::string& keyword : node.keywords) part++->insert(0, keyword + "=");
  if (is_valid_name(node.word)) return formatted("{}({})", node.word, join(parts, ", "));
  if (node.word == "[]") return formatted("{}[{}]", parts[0], parts[1]);
  if (node.word == "[::]") return formatted("{}[{}:{}:{}]", parts[0], parts[1], parts[2], parts[3]);
  if (parts.size() == 1) return formatted("({} {})", node.word, parts[0]);
  return formatted("({} {} {})", parts[0], node.word, parts[1]);
}

// Gives a variable to each value that is used again or lies deep, so that the text stays short.
class Writer {
 public:
  Writer(std::string& text, const std::vector<std::string>& names) : text_(text), names_(names) {}

  void count_uses(const ExpressionNode& node) {
    if (++uses_[&node] > 1) return;
    for (const auto& argument : node.arguments) count_uses(*argument);
  }

  std::string write(const ExpressionNode& node) {
    if (node.is_given_name && std::ranges::count(names_, node.word) != 0)
      reject("{0}() is hidden by the operand or axis called {0}; rename that", node.word);
    if (node.arguments.empty()) return node.word;
    if (const auto known = variables_.find(&node); known != variables_.end()) return known->second;
    std::vector<std::string> parts;
    for (const auto& argument : node.arguments) parts.push_back(write(*argument));
    std::string code = spelt(node, std::move(parts));
    constexpr std::size_t longest_code = 60;
    if (uses_[&node] == 1 && code.size() <= longest_code) return code;
    std::string name = formatted("v{}", variables_.size() + 1);
    while (std::ranges::count(names_, name) != 0) name += '_';
    text_ += formatted("{} = {}\n", name, code);
    return variables_[&node] = name;
  }

 private:
  std::string& text_;
  const std::vector<std::string>& names_;
  std::map<const ExpressionNode*, int> uses_;
  std::map<const ExpressionNode*, std::string> variables_;
};

// Nothing else that a caller gives goes into the text as it is.
void require_name(const std::string& formula, std::string_view name) {
  if (is_valid_name(name)) return;
  reject("{}: {} is not a name: a letter, then up to {} letters, digits and underscores", formula,
         quote(name), max_name_length - 1);
}

std::string annotation(std::optional<DType> dtype) {
  return dtype ? formatted(": {}", name_of(*dtype)) : "";
}

std::string_view line_of(std::string_view text, int line) {
  while (--line > 0) text.remove_prefix(text.find('\n') + 1);
  return text.substr(0, text.find('\n'));
}

}  // namespace
}  // namespace detail

using detail::ExpressionNode;

Expression Expression::real(double number) {
  if (std::isnan(number)) return ExpressionNode::leaf("nan");
  const std::string digits = formatted("{}", number);
  const bool looks_whole = digits.find_first_of(".ei") == std::string::npos;
  return ExpressionNode::leaf(looks_whole ? digits + ".0" : digits);
}

Expression Expression::integer(std::int64_t number) {
  return ExpressionNode::leaf(std::to_string(number));
}

Expression Expression::apply(std::string_view function,
                             std::initializer_list<Expression> arguments) {
  if (!detail::is_valid_name(function)) {
    detail::reject("{} is not the name of a function", detail::quote(function));
  }
  if (arguments.size() == 0) detail::reject("{} needs an argument", function);
  return call(function, arguments);
}

Expression Expression::call(std::string_view word, std::initializer_list<Expression> arguments) {
  ExpressionNode node{std::string(word)};
  for (const Expression& argument : arguments) node.add(argument);
  return Expression(std::make_shared<const ExpressionNode>(std::move(node)));
}

Expression Expression::slice(const Expression& start, const std::optional<Expression>& stop,
                             std::int64_t step) const {
  return call("[::]", {*this, start, stop.value_or(ExpressionNode::leaf("")), step});
}

Expression Expression::by(const Expression& columns) const {
  ExpressionNode node = ExpressionNode::of(*this);
  if (node.arguments.empty() || !detail::is_valid_name(node.word) || !node.keywords.empty())
    detail::reject("by() goes once, straight after a reduction or top, as in max(x).by(128)");
  node.add(columns);
  node.keywords = {"by"};
  return Expression(std::make_shared<const ExpressionNode>(std::move(node)));
}

Expression Expression::with(std::string_view keyword, const Expression& value) const {
  ExpressionNode node = ExpressionNode::of(*this);
  if (node.arguments.empty() || !detail::is_valid_name(node.word))
    detail::reject("with() goes straight after a call, as in filter(x).with(\"top_p\", p)");
  if (!detail::is_valid_name(keyword))
    detail::reject("{} is not a keyword", detail::quote(keyword));
  node.add(value);
  node.keywords.emplace_back(keyword);
  return Expression(std::make_shared<const ExpressionNode>(std::move(node)));
}

Expression FormulaBuilder::row() {
  return Expression(
      std::make_shared<const ExpressionNode>(ExpressionNode{.word = "row", .is_given_name = true}));
}

Expression FormulaBuilder::matrix(std::string_view name, std::optional<DType> dtype) {
  return tensor(name, {"rows", cols()}, dtype);
}

Expression FormulaBuilder::per_row(std::string_view name, std::optional<DType> dtype) {
  return tensor(name, {"rows"}, dtype);
}

Expression FormulaBuilder::per_column(std::string_view name, std::optional<DType> dtype) {
  return tensor(name, {cols()}, dtype);
}

Expression FormulaBuilder::tensor(std::string_view name, const std::vector<Axis>& shape,
                                  std::optional<DType> dtype) {
  require_shape(name, shape);
  return declare(inputs_, {std::string(name), shape, detail::annotation(dtype)});
}

Expression FormulaBuilder::matrix(std::string_view name, std::optional<DType> dtype,
                                  const Expression& otherwise) {
  return tensor(name, {"rows", cols()}, dtype, otherwise);
}

Expression FormulaBuilder::per_row(std::string_view name, std::optional<DType> dtype,
                                   const Expression& otherwise) {
  return tensor(name, {"rows"}, dtype, otherwise);
}

Expression FormulaBuilder::per_column(std::string_view name, std::optional<DType> dtype,
                                      const Expression& otherwise) {
  return tensor(name, {cols()}, dtype, otherwise);
}

Expression FormulaBuilder::tensor(std::string_view name, const std::vector<Axis>& shape,
                                  std::optional<DType> dtype, const Expression& otherwise) {
  require_shape(name, shape);
  return declare(inputs_, {std::string(name), shape, "?" + detail::annotation(dtype), otherwise});
}

Expression FormulaBuilder::scalar(std::string_view name, std::optional<double> default_value) {
  return declare(inputs_,
                 {std::string(name), {}, default_value ? formatted(" = {}", *default_value) : ""});
}

Expression FormulaBuilder::integer(std::string_view name,
                                   std::optional<std::int64_t> default_value) {
  return declare(
      inputs_,
      {std::string(name), {}, default_value ? formatted(": i64 = {}", *default_value) : ": i64"});
}

Expression FormulaBuilder::col() { return ExpressionNode::leaf("col"); }
Expression FormulaBuilder::cols() { return ExpressionNode::leaf("cols"); }
Expression FormulaBuilder::rows() { return ExpressionNode::leaf("rows"); }

void FormulaBuilder::output(std::string_view name, const Expression& value,
                            std::optional<DType> dtype) {
  declare(outputs_, {std::string(name), {}, detail::annotation(dtype), value});
}

void FormulaBuilder::output(std::string_view name, const std::vector<Axis>& shape,
                            const Expression& value, std::optional<DType> dtype) {
  require_shape(name, shape);
  declare(outputs_, {std::string(name), shape, detail::annotation(dtype), value});
}

Formula FormulaBuilder::finish() const {
  std::string text;
  for (const Statement& input : inputs_) write(text, "in", {&input, 1});
  write(text, "out", outputs_);
  try {
    detail::formula_operations(text, name_);
  } catch (const detail::FormulaFault& fault) {
    detail::reject("{}: {}, in {}", name_, fault.cause,
                   detail::quote(detail::line_of(text, fault.place.line)));
  }
  return Formula(text, name_);
}

Expression FormulaBuilder::declare(std::vector<Statement>& list, Statement statement) {
  const std::string name = statement.name;
  detail::require_name(name_, name);
  if (std::ranges::count(detail::own_words, name) != 0) {
    detail::reject("{}: the name {} has a meaning of its own", name_, name);
  }
  if (statement.value) ExpressionNode::of(*statement.value);
  names_.push_back(name);
  for (const Axis& axis : statement.shape) {
    if (axis.name_) names_.push_back(*axis.name_);
  }
  list.push_back(std::move(statement));
  return ExpressionNode::leaf(name);
}

void FormulaBuilder::require_shape(std::string_view name, const std::vector<Axis>& shape) const {
  if (shape.empty())
    detail::reject("{}: the shape of {} needs an axis or a width", name_, detail::quote(name));
  for (const Axis& axis : shape) {
    if (axis.name_) detail::require_name(name_, *axis.name_);
    if (axis.value_) ExpressionNode::of(*axis.value_);
  }
}

// These statements share their variables.
void FormulaBuilder::write(std::string& text, std::string_view keyword,
                           std::span<const Statement> list) const {
  detail::Writer writer(text, names_);
  for (const Statement& statement : list) {
    if (statement.value) writer.count_uses(*statement.value->node_);
    for (const Axis& axis : statement.shape) {
      if (axis.value_) writer.count_uses(*axis.value_->node_);
    }
  }
  const auto spelt = [&](const Axis& axis) {
    if (!axis.value_) return axis.name_.value();
    const std::string value = writer.write(*axis.value_->node_);
    if (axis.name_) return formatted("{} at {}", *axis.name_, value);
    // A name by itself would be taken for that of an axis.
    return detail::is_valid_name(value) && value != "cols" ? formatted("({})", value) : value;
  };
  for (const Statement& statement : list) {
    std::vector<std::string> axes;
    std::ranges::transform(statement.shape, std::back_inserter(axes), spelt);
    const std::string shape = axes.empty() ? "" : formatted("[{}]", detail::join(axes, ", "));
    const std::string value = statement.value ? " = " + writer.write(*statement.value->node_) : "";
    text += formatted("{} {}{}{}{}\n", keyword, statement.name, shape, statement.rest, value);
  }
}

}  // namespace rowjit
