#include "lang/evaluator.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <numbers>

#include "ir/values.hpp"
#include "lang/counts.hpp"
#include "lang/draws.hpp"
#include "lang/parts.hpp"
#include "lang/vocabulary.hpp"
#include "support/elements.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// Each takes registers and code of its own.
constexpr std::int64_t most_entries = 32;

std::string_view describe(Extent extent) {
  constexpr std::array<std::string_view, 4> words{"a scalar", "per row", "per column", "a matrix"};
  return words.at(static_cast<std::size_t>(extent));
}

// Whether the call gives the same if it is made for each row, before the sum.
bool commutes_with_sum(const Piece& call, const std::vector<Item>& arguments) {
  const auto is_sum = [](const Item& item) { return item.summed == Summed::columns; };
  const auto is_factor = [](const Item& item) {
    return item.summed == Summed::no && !varies_by_row(item.axes());
  };
  if (call.name == "+" || call.name == "-") return std::ranges::all_of(arguments, is_sum);
  if (call.name == "/") return is_factor(arguments[1]);
  return call.name == "*" && std::ranges::any_of(arguments, is_factor);
}

Axes axes_of(const Form& form) {
  return (form.axes.empty() ? Axes() : Axis::row) | (form.width ? Axis::column : Axes());
}

class Evaluator {
 public:
  Evaluator(const Syntax& syntax, ProgramBuilder& p, const SumOverRows& sum)
      : syntax_(syntax), p_(p), sum_(sum) {}

  Evaluation evaluate() && {
    for (const Statement& statement : syntax_) {
      const auto has_its_name = [&](const FormulaOutput& output) {
        return output.statement->name == statement.name;
      };
      if (std::ranges::any_of(result_.outputs, has_its_name)) {
        fault_at(statement.place, "{} is an output already, and cannot change", statement.name);
      }
      // A size that outgrows its numbers is an Error, which has no place.
      try {
        evaluate(statement);
      } catch (const Error& error) {
        fault_at(statement.place, "{}", error.what());
      }
    }
    return std::move(result_);
  }

 private:
  // An input that expressions read by index.
  struct Table {
    const Statement* statement;
    std::optional<Item> usual;
  };

  void evaluate(const Statement& statement) {
    for (const FitRule& rule : statement.rules) result_.rules.add(rule);
    const std::optional<Declaration>& shape = statement.shape;
    if (shape && shape->form.width)
      result_.rules.require_width(statement.place, *shape->form.width);
    if (statement.role == Role::input) {
      const Table table{&statement, default_of(statement)};
      if (shape && shape->form.indexed && shape->index.empty()) {
        names_.erase(statement.name);
        tables_.insert_or_assign(statement.name, table);
        return;
      }
      names_.insert_or_assign(statement.name,
                              shape && shape->form.indexed
                                  ? entries_of(table, statement.place, evaluate(shape->index))
                                  : input(table));
      return;
    }
    const Item item = evaluate(statement.value);
    if (statement.role == Role::output) result_.outputs.push_back(output(statement, item));
    // The mark keeps a user's name apart from every name of CUDA and of generated code.
    if (!statement.role && item.value.node().name.empty()) item.value.named(statement.name + "_");
    names_.insert_or_assign(statement.name, item);
  }

  Item input(const Table& table, std::optional<Value> index = {}) const {
    const Statement& statement = *table.statement;
    Item item{p_.has(statement.name) ? p_.input(statement.name, index) : table.usual.value().value};
    if (statement.shape) item.row_axes = row_axes_.of(statement.shape->form);
    item.is_input = true;
    return item;
  }

  void require_index(Place place, const Item& index, const std::string& table) const {
    if (index.value.type() != Type::integer || index.summed != Summed::no ||
        !index.entries.empty()) {
      fault_at(place, "the index of {} must be an integer for each row; declare it i64, or cast it",
               table);
    }
  }

  Item entries_of(const Table& table, Place place, const Item& index) {
    const std::string& name = table.statement->name;
    require_index(place, index, name);
    Item item = input(table, index.has_columns() ? column_of(index.value, 0) : index.value);
    item.row_axes |= index.row_axes;
    if (item.row_axes == row_axes_.all()) result_.streamed_tables.insert(name);
    if (!index.has_columns()) return item;
    const Size count = index.value.width();
    if (!count.is_constant() || count.number() > most_entries) {
      fault_at(place, "a row can read {} at up to {} indices, and not at {}", name, most_entries,
               count.text());
    }
    for (std::int64_t i = 0; i < count.number(); ++i)
      item.entries.push_back(input(table, column_of(index.value, i)).value);
    return gathered(item);
  }

  Value column_of(Value x, std::int64_t column) const {
    return p_.add(action::Pick{}, {x, p_.integer(column)});
  }

  // Entries of one number each are the columns of a short row.
  Item gathered(Item item) const {
    if (item.has_columns()) return item;
    const Value columns = p_.column_index(Size(std::ssize(item.entries)));
    item.value = broadcast(Axis::column, item.value, columns.width());
    for (std::int64_t i = 1; i < std::ssize(item.entries); ++i) {
      item.value = where(equal(columns, p_.integer(i)), item.entries[i], item.value);
    }
    item.entries.clear();
    item.is_input = false;
    return item;
  }

  // A default gets the input's axes and dtype, so that the rest of the formula means the same
  // either way. That includes having no gradient if the input has none.
  std::optional<Item> default_of(const Statement& statement) {
    if (!statement.is_optional()) return std::nullopt;
    Item usual = evaluate(statement.value);
    const Form& form = statement.shape.value().form;
    if (usual.summed != Summed::no) {
      fault_at(statement.place, "the default of {} cannot be a sum over rows", statement.name);
    }
    if (!axes_of(form).has(usual.axes())) {
      fault_at(statement.place, "{} is {}, but its default is {}", statement.name,
               describe(extent_of(axes_of(form))), describe(extent_of(usual.axes())));
    }
    const AxisSet others = usual.row_axes & ~row_axes_.of(form);
    if (others != 0)
      fault_at(statement.place, "the default of {} varies along {}, which it lacks", statement.name,
               row_axes_.first_outside(~others));
    require_fit(statement, usual);
    const DType dtype = statement.dtype.value_or(DType::f32);
    std::optional<Value> typed;
    if (is_integer(dtype)) {
      typed = exact_integer(usual.value);
    } else if (dtype == DType::boolean) {
      typed = convert(Type::boolean, usual.value);
    } else {
      typed = round_to(dtype, usual.value);
    }
    if (!typed) {
      fault_at(statement.place, "{} is an integer, but its default is not", statement.name);
    }
    return Item{broadcast(axes_of(form), *typed, form.width.value_or(Size()))};
  }

  static void require_fit(const Statement& statement, Item& item) {
    if (!item.entries.empty())
      fault_at(statement.place,
               "{} has a row for each of several indices; add them up with sum_entries",
               statement.name);
    const auto width = statement.shape ? statement.shape->form.width : std::nullopt;
    if (width && !fit(item, *width)) {
      fault_at(statement.place, "{} is declared with {} columns, but its value has {}",
               statement.name, width->text(), item.value.width().text());
    }
  }

  Item evaluate(const std::vector<Piece>& pieces) {
    std::vector<Item> stack;
    for (const Piece& piece : pieces) {
      const auto first = stack.end() - static_cast<std::ptrdiff_t>(piece.arguments);
      const Item item = evaluate(piece, {first, stack.end()});
      stack.erase(first, stack.end());
      stack.push_back(item);
    }
    return stack.back();
  }

  Item evaluate(const Piece& piece, const std::vector<Item>& arguments) {
    switch (piece.kind) {
      case Piece::Kind::integer: return {p_.integer(static_cast<std::int64_t>(piece.number))};
      case Piece::Kind::real: return {p_.constant(piece.number)};
      case Piece::Kind::name: return look_up(piece);
      case Piece::Kind::entry: return entries_of(tables_.at(piece.name), piece.place, arguments[0]);
      case Piece::Kind::slice:
      case Piece::Kind::call: break;
    }
    const auto several =
        std::ranges::find_if(arguments, [](const Item& item) { return !item.entries.empty(); });
    if (piece.name == "sum_entries" && !runs_along_row(piece))
      return sum_entries(piece, arguments[0]);
    if (several != arguments.end())
      return for_each_entry(piece, arguments, several->entries.size());
    const bool is_mean = piece.name == "mean_rows";
    if ((is_mean || piece.name == "sum_rows") && !runs_along_row(piece)) {
      const Item sum = sum_rows(piece, arguments[0]);
      return is_mean ? call({Piece::Kind::call, piece.place, "/", 0, 2}, {sum, {row_count(p_)}})
                     : sum;
    }
    return call(piece, arguments);
  }

  // A row as short as the index gives each entry one of its columns.
  Item for_each_entry(const Piece& piece, const std::vector<Item>& arguments, std::size_t count) {
    std::optional<Item> result;
    for (std::size_t i = 0; i < count; ++i) {
      std::vector<Item> own = arguments;
      for (Item& item : own) {
        if (!item.entries.empty()) {
          if (item.entries.size() != count)
            fault_at(piece.place, "{} entries meet {}", count, item.entries.size());
          item.value = std::exchange(item.entries, {})[i];
        } else if (item.has_columns() &&
                   item.value.width() == Size(static_cast<std::int64_t>(count))) {
          item = {.value = column_of(item.value, static_cast<std::int64_t>(i)),
                  .row_axes = item.row_axes};
        }
      }
      const Item each = evaluate(piece, own);
      if (each.summed != Summed::no)
        fault_at(piece.place, "add the entries up with sum_entries first");
      if (!result) result = each;
      result->entries.push_back(each.value);
    }
    return gathered(result.value());
  }

  static Item sum_entries(const Piece& call, Item item) {
    if (item.entries.empty())
      fault_at(call.place, "sum_entries takes the rows of a table that is read at several indices");
    for (const Value entry : std::span(item.entries).subspan(1)) item.value = item.value + entry;
    item.entries.clear();
    item.is_input = false;
    return item;
  }

  // A user's names come first, so that a new word breaks no formula.
  Item look_up(const Piece& piece) {
    if (const auto found = names_.find(piece.name); found != names_.end()) return found->second;
    if (tables_.contains(piece.name)) {
      fault_at(
          piece.place,
          "{0} is read by index, so it cannot also be used whole; declare another input for that",
          piece.name);
    }
    if (piece.name == "col") return {.value = p_.column_index(), .is_elastic = true};
    if (piece.name == "cols") return {p_.exact_column_count()};
    if (piece.name == "rows") return {row_count(p_)};
    if (piece.name == "row") return {.value = row_number(p_), .row_axes = row_axes_.all()};
    if (piece.name == "inf") return {p_.constant(std::numeric_limits<double>::infinity())};
    if (piece.name == "nan") return {p_.constant(std::numeric_limits<double>::quiet_NaN())};
    if (piece.name == "pi") return {p_.constant(std::numbers::pi)};
    constexpr std::size_t most_listed = 30;
    std::vector<std::string> known{"col", "cols", "row", "rows", "inf", "nan", "pi"};
    for (const auto& entry : names_) {
      if (known.size() < most_listed) known.push_back(entry.first);
    }
    fault_at(piece.place, "{}", unknown_name("name", piece.name, known));
  }

  Item sum_rows(const Piece& call, const Item& term) {
    if (term.summed != Summed::no) fault_at(call.place, "this is summed over rows already");
    if (++sums_ > max_formula_sums) {
      fault_at(call.place, "a formula may have at most {} sums over rows", max_formula_sums);
    }
    const Value real = convert(Type::real, term.value);
    if (varies_by_column(real.axes())) {
      return {broadcast(Axis::row, real), Summed::columns, p_.constant(0)};
    }
    return {sum_(broadcast(Axis::row, real)), Summed::scalar};
  }

  Item call(const Piece& call, std::vector<Item> arguments) {
    const bool is_slice = call.kind == Piece::Kind::slice;
    const bool is_elementwise = !is_slice && !runs_along_row(call);
    Summed summed = Summed::no;
    for (const Item& argument : arguments) summed = std::max(summed, argument.summed);
    if (summed == Summed::columns && !commutes_with_sum(call, arguments)) {
      fault_at(call.place,
               "sums of columns can only be added to each other, and scaled by what is the same in "
               "every row; for more, output them and use a second formula");
    }
    const auto is_scalar = [](const Item& item) { return item.axes().empty(); };
    if (summed == Summed::scalar &&
        (!std::ranges::all_of(arguments, is_scalar) || !is_elementwise)) {
      fault_at(
          call.place,
          "a sum over rows is known only after the last row, so only scalars can be made from it");
    }
    const NodeId first_new = p_.so_far().nodes.size();
    Item result = is_slice ? Item{.value = slice_of(call, arguments[0].value, result_.rules),
                                  .is_input = arguments[0].is_input}
                  : is_elementwise ? elementwise(call, arguments)
                                   : across_row(call, arguments);
    count_reductions(call.place, first_new);
    if (result.has_columns()) result_.rules.require_width(call.place, result.value.width());
    for (const Item& argument : arguments) result.row_axes |= argument.row_axes;
    result.summed = summed;
    if (summed != Summed::columns) return result;

    // A factor that differs by column counts as 1 here.
    std::vector<Value> values;
    for (const Item& item : arguments)
      values.push_back(item.of_no_rows.value_or(is_scalar(item) ? item.value : p_.constant(1)));
    result.of_no_rows = call_function(call, values);
    return result;
  }

  static Item elementwise(const Piece& call, std::vector<Item>& arguments) {
    match_widths(call.place, arguments);
    std::vector<Value> values;
    for (const Item& argument : arguments) values.push_back(argument.value);
    Item result{call_function(call, values)};
    result.is_elastic = result.has_columns();
    for (const Item& argument : arguments) {
      result.is_elastic &= argument.is_elastic || !argument.has_columns();
      if (argument.groups.size() > result.groups.size()) result.groups = argument.groups;
    }
    return result;
  }

  Item across_row(const Piece& call, std::vector<Item>& arguments) {
    const Size width = arguments[0].value.width();
    if (call.by) require_groups(call, width, result_.rules);
    if (std::optional<Item> item = sampled(call, arguments, result_.rules)) return *item;
    if (const std::optional<Value> value = rearrange(call, arguments, result_.rules)) {
      Item result{*value};
      if (call.name == "pick") result.groups = arguments[1].groups;
      if (call.by && call.size == Size(1)) result.groups = {{*call.by, width}};
      return result;
    }
    Item result{call_function(call, {arguments[0].value})};
    if (result.has_columns()) result.groups = arguments[0].groups;
    if (call.by && result.value.width() != width) result.groups.push_back({*call.by, width});
    return result;
  }

  void count_reductions(Place place, NodeId first_new) {
    for (const Node& node : std::span(p_.so_far().nodes).subspan(first_new)) {
      if (!node.is<action::Reduce>() && !node.is<action::Pick>() && !node.ends_stage()) continue;
      // It takes the place of a sum that was counted.
      if (node.reduces(Reduction::integer_sum)) continue;
      if (++reductions_ > max_formula_reductions) {
        fault_at(place, "a formula may have at most {} reductions and picks",
                 max_formula_reductions);
      }
      if (node.is<action::Draw>() && ++draws_ > max_formula_draws)
        fault_at(place, "a formula may call sample and filter at most {} times", max_formula_draws);
      if (node.stage > max_formula_stages) {
        fault_at(place, "at most {} reductions may wait for each other in turn",
                 max_formula_stages);
      }
    }
  }

  // That of an output that declares none.
  Form form_of(const Item& item) const {
    const auto width =
        varies_by_column(item.axes()) ? std::optional(item.value.width()) : std::nullopt;
    return varies_by_row(item.axes()) ? row_axes_.whole(width) : Form{.width = width};
  }

  FormulaOutput output(const Statement& statement, Item item) {
    const auto refuse = [&](std::string_view problem) {
      fault_at(statement.place, "{} {}", statement.name, problem);
    };
    require_fit(statement, item);
    const Form form = statement.shape ? statement.shape->form : form_of(item);
    const Axes axes = axes_of(form);
    const bool can_spread = item.summed == Summed::no && axes.has(item.axes());
    if (axes != item.axes() && !can_spread) {
      refuse(formatted("is declared as {}, but its value is {}", describe(extent_of(axes)),
                       describe(extent_of(item.axes()))));
    }
    if (axes == Extent::per_column && item.summed != Summed::columns) {
      refuse(formatted("is the same in every row; use sum_rows, or declare it {}",
                       shape_text(row_axes_.whole(form.width))));
    }

    // Each row must have elements of its own to write.
    AxisSet written = statement.shape || item.row_axes == 0 ? row_axes_.of(form) : item.row_axes;
    std::optional<Value> index;
    if (form.indexed) {
      const Item at = evaluate(statement.shape->index);
      require_index(statement.place, at, statement.name);
      if (at.has_columns())
        refuse("is written at one index for each row, but this one has columns");
      written |= at.row_axes;
      index = at.value;
    }
    if (varies_by_row(axes) && written != row_axes_.all()) {
      refuse(formatted("lacks the axis {}; declare it with that{}",
                       row_axes_.first_outside(written),
                       form.indexed ? ", or use an index that has it"
                                    : ", as in " + shape_text(row_axes_.whole(form.width))));
    }

    Value value = item.value;
    if (statement.dtype && is_integer(*statement.dtype)) {
      if (!varies_by_row(axes))
        refuse(
            formatted("is the same in every row, so it cannot be {}", name_of(*statement.dtype)));
      const std::optional<Value> integer = exact_integer(value);
      if (!integer)
        refuse(formatted("is an integer, but its value is not; cast that with {}",
                         statement.dtype == DType::u8 ? "u8" : "i64"));
      value = *integer;
    }
    const bool is_counted = item.summed == Summed::columns ? is_whole(value) : is_count(value);
    return {&statement,
            form,
            item.summed != Summed::no ? value : broadcast(axes, value, form.width.value_or(Size())),
            item.of_no_rows,
            index,
            is_counted};
  }

  const Syntax& syntax_;
  const RowAxes row_axes_{syntax_};
  ProgramBuilder& p_;
  const SumOverRows& sum_;
  std::map<std::string, Item> names_;
  std::map<std::string, Table> tables_;
  Evaluation result_;
  std::size_t reductions_ = 0;
  std::size_t draws_ = 0;
  std::size_t sums_ = 0;
};

}  // namespace

Evaluation evaluate_formula(const Syntax& syntax, ProgramBuilder& p, const SumOverRows& sum) {
  return Evaluator(syntax, p, sum).evaluate();
}

}  // namespace rowjit::detail
