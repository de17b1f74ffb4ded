#include "ops/catalog/formula_operations.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "ir/gradients.hpp"
#include "ir/traversal.hpp"
#include "ir/values.hpp"
#include "lang/counts.hpp"
#include "lang/evaluator.hpp"
#include "lang/shapes.hpp"
#include "support/elements.hpp"

namespace rowjit::detail {
namespace {

// Hands out operand names that the formula does not have.
class OperandNames {
 public:
  void declare(const Statement& statement) {
    if (statement.name == "scratch") {
      fault_at(statement.place, "scratch is the name of a call's scratch memory");
    }
    if (!taken_.insert(statement.name).second) {
      fault_at(statement.place, "there is an input or output called {} already", statement.name);
    }
  }

  std::string fresh(std::string name) {
    while (!taken_.insert(name).second) name += '_';
    return name;
  }

 private:
  std::set<std::string> taken_;
};

// A dtype that is declared is the only one that will do, but either integer serves for the other.
Operand declared(std::optional<DType> dtype, Operand operand) {
  if (dtype) operand.dtype = dtype;
  if (dtype && !is_wide_integer(*dtype)) operand.dtypes = {*dtype};
  return operand;
}

Operand number_operand(const Statement& input) {
  const bool is_whole = input.dtype && is_wide_integer(*input.dtype);
  if (!is_whole && input.dtype.value_or(DType::f32) != DType::f32) {
    fault_at(input.place, "a scalar input is f32 or i64, not {}", name_of(*input.dtype));
  }
  if (const double usual = input.default_value.value_or(0);
      is_whole && (usual != std::trunc(usual) || std::abs(usual) > 0x1p53)) {
    fault_at(input.place, "{} is an integer, but its default is {}", input.name, usual);
  }
  const double default_value =
      input.default_value.value_or(std::numeric_limits<double>::quiet_NaN());
  Operand number = scalar_input(input.name, default_value, "");
  number.may_be_nonfinite = !is_whole;
  return with_dtype(is_whole ? DType::i64 : DType::f32, number);
}

Operand input_operand(const Statement& input, const RowAxes& axes) {
  if (!input.shape) return number_operand(input);
  Operand operand = declared(input.dtype, axes.shaped({input.name}, input.shape->form));
  operand.may_be_shared = operand.extent == Extent::per_row && !is_table(operand);
  return input.is_optional() ? usually_absent(operand) : operand;
}

bool is_float(const Operand& operand) { return operand.dtype.value_or(DType::f32) <= DType::bf16; }

// Whether its shape tells cols.
bool can_lead(const Statement& input) {
  if (input.is_optional() || !input.shape || input.shape->rounds_up) return false;
  const Form& form = input.shape->form;
  return !form.axes.empty() && form.width && form.width->share() > 0;
}

// The first matrix comes first. It gives the others their dtype, so a float is preferred.
std::vector<Operand> inputs_of(const Syntax& syntax, const RowAxes& axes) {
  std::vector<Operand> inputs;
  std::vector<std::tuple<bool, int, bool>> ranks;
  for (const Statement& statement : syntax) {
    if (statement.role != Role::input) continue;
    const Operand& input = inputs.emplace_back(input_operand(statement, axes));
    ranks.emplace_back(!can_lead(statement),
                       !input.dtype      ? 0
                       : is_float(input) ? 1
                                         : 2,
                       input.extent != Extent::matrix || is_table(input));
  }
  const auto best = std::ranges::min_element(ranks);
  if (best == ranks.end() || std::get<0>(*best)) {
    fault_at(syntax.empty() ? Place{} : syntax.front().place,
             "a formula needs a matrix input that is not optional, as in: in x[rows, cols]");
  }
  const auto first = inputs.begin() + (best - ranks.begin());
  std::rotate(inputs.begin(), first, first + 1);
  return inputs;
}

// That of the cast in `out y = i8(x)`.
std::optional<DType> final_cast(const Statement& output) {
  const Piece& last = output.value.back();
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::e4m3, DType::e5m2,
                            DType::i8, DType::u8, DType::i32}) {
    if (last.kind == Piece::Kind::call && last.name == name_of(dtype)) return dtype;
  }
  return std::nullopt;
}

Operand output_operand(const FormulaOutput& output, const RowAxes& axes) {
  Operand operand = axes.shaped({output.statement->name, Role::output}, output.form);
  const Type type = output.value.type();
  if (operand.extent == Extent::scalar || output.is_count) operand.dtype = DType::f32;
  if ((operand.extent == Extent::per_row && type == Type::integer) ||
      has_integer_columns(output.value))
    operand.dtype = DType::i64;
  const auto implied = type == Type::boolean ? DType::boolean : final_cast(*output.statement);
  return declared(output.statement->dtype ? output.statement->dtype : implied, operand);
}

// Only what passes through a float can have a gradient, and no table that is read.
bool has_gradient(const Operand& operand) {
  if (operand.role == Role::input && is_table(operand)) return false;
  return is_float(operand) || operand.dtype == DType::e4m3 || operand.dtype == DType::e5m2;
}

// In a call it may have any float dtype, whatever its operand must have.
Operand gradient_operand(const Operand& operand, std::string name) {
  Operand gradient =
      tensor_output(std::move(name), operand.extent, "the gradient of " + operand.name);
  gradient.shape = operand.shape;
  gradient.form = operand.form;
  gradient.presence = operand.is_number() ? Presence::usually_absent : Presence::usually_present;
  if (is_float(operand)) gradient.dtype = operand.dtype;
  if (operand.role == Role::input) {
    const bool is_optional = operand.presence != Presence::required;
    if (is_optional && !is_float(operand)) gradient.dtype = DType::f32;
    if (is_optional || (is_float(operand) && !operand.is_number())) gradient.needs = operand.name;
    return gradient;
  }
  gradient.role = Role::input;
  // Autograd gives an 8-bit output an 8-bit gradient.
  if (!is_float(operand))
    gradient.dtypes = {DType::f32, DType::f16, DType::bf16, operand.dtype.value()};
  // A scalar input would have to be a number on the host.
  if (operand.extent == Extent::scalar) gradient.extent = Extent::per_row;
  gradient.may_be_shared = gradient.extent == Extent::per_row && !is_table(operand);
  if (is_table(operand)) {
    Form form = *operand.form;
    form.is_zero_outside = true;
    gradient.form = std::make_shared<const Form>(std::move(form));
  }
  return gradient;
}

Operand saved_sum(const std::string& name, Role role) {
  const char* summary = "a sum over rows that the backward needs";
  if (role == Role::output) {
    return usually_absent(with_dtype(DType::f32, tensor_output(name, Extent::scalar, summary)));
  }
  return shareable(with_dtype(DType::f32, tensor_input(name, Extent::per_row, summary)));
}

void define_forward(const FormulaOperations& formula, ProgramBuilder& p) {
  auto saved = formula.sums.begin();
  const auto sum = [&](Value term) {
    const Value total = sum_over_rows(term);
    p.output(*saved++, total);
    return total;
  };
  for (const FormulaOutput& output : evaluate_formula(formula.syntax, p, sum).outputs) {
    p.output(output.statement->name,
             output.of_no_rows ? sum_over_rows(output.value, *output.of_no_rows) : output.value,
             output.index);
  }
}

// For a sum whose value no gradient depends on. It only has to be a node that no other value is,
// and nothing else rounds a constant to f32.
Value stand_in(ProgramBuilder& p, std::size_t number) {
  return p.add(action::Round{DType::f32}, {p.constant(static_cast<double>(number))});
}

// Everything is worked out again from the inputs, but for the scalar sums over rows. What follows
// from those is differentiated first, and that gives each of their terms its gradient.
void define_backward(const FormulaOperations& formula, ProgramBuilder& p) {
  std::vector<std::pair<Value, Value>> sums;
  const auto sum = [&](Value term) {
    const std::string& name = formula.sums[sums.size()];
    const Value total = p.has(name) ? p.input(name) : stand_in(p, sums.size());
    return sums.emplace_back(term, total).second;
  };
  Gradients of_totals;
  Gradients of_rows;
  for (const FormulaOutput& output : evaluate_formula(formula.syntax, p, sum).outputs) {
    const auto name = formula.forward.gradients.find(output.statement->name);
    if (name == formula.forward.gradients.end() || !p.has(name->second)) continue;
    const bool is_scalar = output.form.axes.empty() && !output.form.width;
    (is_scalar ? of_totals : of_rows).seed(output.value, p.input(name->second, output.index));
  }
  of_totals.propagate();
  for (const auto& [term, total] : sums) {
    if (of_totals.reach(total)) of_rows.seed(term, of_totals.of(total));
  }
  of_rows.propagate();

  for (const Operand& operand : formula.forward.operands) {
    if (operand.role == Role::output || !formula.forward.gradients.contains(operand.name)) continue;
    if (!p.has(operand.name)) continue;
    const Value input = p.input(operand.name);
    Value gradient = of_rows.of(input);
    if (of_totals.reach(input)) gradient = gradient + of_totals.of(input) / row_count(p);
    const Operand result = gradient_operand(operand, formula.forward.gradients.at(operand.name));
    p.output(result.name, is_summed(result) ? sum_into(result, gradient) : gradient);
  }
}

ProgramBuilder builder_with(const std::string& name, std::vector<Operand> operands) {
  for (Operand& operand : operands) operand.dtype = operand.dtype.value_or(DType::f32);
  return {name, std::move(operands)};
}

// Reductions that a default makes add to those after it, so no call goes deeper than the one that
// leaves every optional input out.
void require_valid_defaults(const Syntax& syntax, const std::string& name,
                            std::vector<Operand> inputs) {
  const auto is_optional = [](const Operand& input) {
    return input.presence != Presence::required;
  };
  if (std::erase_if(inputs, is_optional) == 0) return;
  ProgramBuilder p = builder_with(name, std::move(inputs));
  evaluate_formula(syntax, p, [](Value term) { return sum_over_rows(term); });
}

// Only those of which a gradient depends on the value.
void add_saved_sums(FormulaOperations& formula) {
  std::vector<Operand> operands = formula.backward.operands;
  for (const std::string& name : formula.sums) operands.push_back(saved_sum(name, Role::input));
  ProgramBuilder p = builder_with(formula.backward.name, operands);
  define_backward(formula, p);
  for (const Node& node : std::move(p).finish().nodes) {
    const auto* input = std::get_if<action::Input>(&node.action);
    if (input == nullptr || input->operand < operands.size() - formula.sums.size()) continue;
    formula.backward.operands.push_back(operands[input->operand]);
    formula.forward.operands.push_back(saved_sum(operands[input->operand].name, Role::output));
  }
}

void add_gradients(FormulaOperations& formula, OperandNames& names) {
  std::vector<Operand>& operands = formula.backward.operands;
  for (const Role role : {Role::output, Role::input}) {
    const std::size_t before = operands.size();
    for (const Operand& operand : formula.forward.operands) {
      if (operand.role != role || !has_gradient(operand)) continue;
      const std::string name = formula.forward.gradients[operand.name] =
          names.fresh("d" + operand.name);
      operands.push_back(gradient_operand(operand, name));
    }
    if (operands.size() == before) {
      formula.forward.lack_of_backward =
          formatted("no {} is a float", role == Role::input ? "input" : "output");
    }
  }
}

}  // namespace

FormulaOperations::FormulaOperations(std::string_view text, const std::string& name,
                                     const std::string& id)
    : text(text), syntax(parse_formula(text)) {
  OperandNames names;
  for (const Statement& statement : syntax) {
    if (statement.role) names.declare(statement);
  }
  const RowAxes axes(syntax);
  std::vector<Operand> inputs = inputs_of(syntax, axes);
  ProgramBuilder trial = builder_with(name, inputs);
  const auto sum = [&](Value term) {
    sums.push_back(names.fresh(formatted("saved_sum{}", sums.size() + 1)));
    return sum_over_rows(term);
  };
  const Evaluation evaluation = evaluate_formula(syntax, trial, sum);
  // What several rows read is in the caches, as a weight is.
  for (Operand& input : std::span(inputs).subspan(1)) {
    const bool is_shared = is_table(input) && !evaluation.streamed_tables.contains(input.name);
    if (is_shared && input.extent == Extent::matrix) input.extent = Extent::per_column;
  }

  forward = {{name, "a formula", inputs}, [this](ProgramBuilder& p) { define_forward(*this, p); }};
  backward = {{name + "_backward", "the gradients of a formula", inputs},
              [this](ProgramBuilder& p) { define_backward(*this, p); }};
  forward.formula = backward.formula = this;
  if (!nodes_of<action::RowNumber>(trial.so_far()).empty())
    forward.averaging = backward.averaging = inputs.front().name;
  forward.formula_id = id;
  backward.formula_id = id + "_backward";

  if (!evaluation.rules.all().empty()) {
    forward.require_fit =
        backward.require_fit = [name, rules = evaluation.rules.all()](std::int64_t cols) {
          for (const FitRule& rule : rules) {
            if (rule.holds_at(cols)) continue;
            reject("{}:{}:{}: {}, but cols is {}", name, rule.place.line, rule.place.column,
                   rule.need, cols);
          }
        };
  }
  for (const FormulaOutput& output : evaluation.outputs)
    forward.operands.push_back(output_operand(output, axes));
  if (forward.operands.size() == inputs.size()) {
    fault_at(syntax.back().place, "a formula needs an output, as in: out y = x");
  }
  require_valid_defaults(syntax, name, inputs);
  std::string& lack = forward.lack_of_backward = "";
  add_gradients(*this, names);
  if (lack.empty()) add_saved_sums(*this);
  if (backward.operands.size() > max_operands) {
    lack = formatted("it would have {} operands, and the limit is {}", backward.operands.size(),
                     max_operands);
  }
  if (lack.empty()) forward.backward = backward.id();
}

}  // namespace rowjit::detail
