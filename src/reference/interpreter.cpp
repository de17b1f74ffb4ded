#include "reference/interpreter.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <map>
#include <utility>

#include "ir/traversal.hpp"
#include "reference/draw.hpp"
#include "reference/selection.hpp"
#include "support/arithmetic.hpp"
#include "support/elements.hpp"
#include "support/errors.hpp"
#include "support/overloaded.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// What the interpreter has found for one element, to store it or to check it.
struct OutputElement {
  std::size_t operand;
  std::int64_t row;
  std::int64_t column;
  std::byte* row_data;
  Estimate expected;
};

using VisitOutput = std::function<void(const OutputElement&)>;

// What is known of a row before its columns are gone through.
using Row = std::vector<Estimate>;

// Holds one value for each node. Its memory grows with the row only for sums of columns, and for
// values that come from other columns than their own.
class Interpreter {
 public:
  // A check can leave a result unjudged, where one that is stored would be silently wrong.
  enum class Use { storing, checking };

  Interpreter(const Program& program, const Binding& binding, Use use)
      : program_(program),
        binding_(binding),
        use_(use),
        values_(program.nodes.size()),
        rows_(program.nodes.size()),
        states_(program.nodes.size()),
        sums_(program.nodes.size()),
        row_data_(program.operands.size()) {
    for (const Output& output : program.outputs) {
      const Node& node = program.nodes[output.value];
      if (!varies_by_column(node.axes)) continue;
      Sweep& sweep = sweeps_[width_of(output.value)];
      sweep.outputs.push_back(output);
      sweep.results.push_back(node.is<action::SumRows>() ? node.arguments[0] : output.value);
      if (!node.is<action::SumRows>()) continue;
      column_sums_[output.operand].resize(binding.heads_of(output.operand) *
                                          width_of(output.value));
    }
  }

  // All outputs of a column are known before `visit` sees the first, so it may write in place.
  void run(const VisitOutput& visit) {
    const auto early_sums = sums_of(program_, action::SumKind::early);
    for (std::int64_t row = 0; row < binding_.rows() && !early_sums.empty(); ++row) {
      start_row(row, [](const Node& node) { return !node.needs_row; });
      add_terms(early_sums);
    }
    const auto late_sums = sums_of(program_, action::SumKind::late);
    const auto row_outputs = program_.outputs_with(Extent::per_row);
    for (std::int64_t row = 0; row < binding_.rows(); ++row) {
      start_row(row, [](const Node& node) { return !node.is_late; });
      add_terms(late_sums);
      for (const Output& output : row_outputs) show(visit, output, row, 0);
      for (const auto& [width, sweep] : sweeps_) show_columns(visit, sweep, row, width);
    }
    show_totals(visit);
  }

 private:
  // The outputs of one width.
  struct Sweep {
    std::vector<Output> outputs;
    std::vector<NodeId> results;
  };

  std::int64_t width_of(NodeId id) const { return program_.nodes[id].width.at(binding_.cols()); }

  void show_columns(const VisitOutput& visit, const Sweep& sweep, std::int64_t row,
                    std::int64_t width) {
    const auto slice = column_slice(program_, sweep.results);
    for (std::int64_t column = 0; column < width; ++column) {
      evaluate_column(slice, column);
      for (std::size_t i = 0; i < sweep.outputs.size(); ++i) {
        const Output& output = sweep.outputs[i];
        if (output.value == sweep.results[i]) {
          show(visit, output, row, column);
          continue;
        }
        const BoundOperand& bound = binding_.operands()[output.operand];
        const std::int64_t start = (row_data_[output.operand] - bound.data) / bound.element_bytes;
        column_sums_[output.operand][start + column].add(values_[sweep.results[i]]);
      }
    }
  }

  void show_totals(const VisitOutput& visit) {
    for (NodeId id = 0; id < values_.size(); ++id) {
      if (program_.nodes[id].axes.empty()) values_[id] = evaluate(id, 0);
    }
    for (std::size_t i = 0; i < row_data_.size(); ++i) row_data_[i] = binding_.operands()[i].data;
    for (const Output& output : program_.outputs_with({})) show(visit, output, 0, 0);
    for (const Output& output : program_.outputs_with(Extent::per_column)) {
      const std::vector<NodeId>& arguments = program_.nodes[output.value].arguments;
      const bool is_given = binding_.rows() == 0 && arguments.size() > 1;
      std::int64_t element = 0;
      for (const Summation& sum : column_sums_[output.operand]) {
        values_[output.value] = is_given ? values_[arguments[1]] : sum.sum();
        show(visit, output, 0, element++);
      }
    }
  }

  void show(const VisitOutput& visit, const Output& output, std::int64_t row,
            std::int64_t column) const {
    const Estimate index = output.index ? values_[*output.index] : Estimate{};
    if (std::byte* data = entry_of(output.operand, index)) {
      visit({output.operand, row, column, data, unless_doubtful(values_[output.value], index)});
    }
  }

  // Null if there is no such entry. An operand that is no table has one.
  std::byte* entry_of(std::size_t operand, Estimate index) const {
    const BoundOperand& bound = binding_.operands()[operand];
    if (!is_index_below(index, bound.entries)) return nullptr;
    return row_data_[operand] +
           static_cast<std::int64_t>(index.value) * bound.entry_stride * bound.element_bytes;
  }

  static bool is_index_below(Estimate index, std::int64_t end) {
    return index.value >= 0 && index.value < static_cast<double>(end);
  }

  // What was found at an index that rounding might change has no bound.
  static Estimate unless_doubtful(Estimate found, Estimate index) {
    return index.error > 0 ? Estimate{found.value, infinity} : found;
  }

  void add_terms(const std::vector<NodeId>& sums) {
    for (const NodeId id : sums) sums_[id].add(values_[program_.nodes[id].arguments[0]]);
  }

  void start_row(std::int64_t row, bool (*is_wanted)(const Node&)) {
    row_number_ = row;
    for (std::size_t i = 0; i < row_data_.size(); ++i) row_data_[i] = binding_.row_data(i, row);
    for (NodeId id = 0; id < values_.size(); ++id) {
      const Node& node = program_.nodes[id];
      if (!is_wanted(node)) continue;
      if (node.is<action::Reduce>()) {
        reduce(id);
      } else if (!varies_by_column(node.axes)) {
        values_[id] = evaluate(id, 0);
      } else if (arguments_at_column(node).size() < node.arguments.size()) {
        rows_[id] = rearranged(node, width_of(id));
      }
    }
  }

  void reduce(NodeId id) {
    const Node& node = program_.nodes[id];
    const auto& call = node.as<action::Reduce>();
    const std::vector operands(node.arguments.begin(), node.arguments.begin() + call.operands());
    const auto slice = column_slice(program_, operands);
    const Estimate parameter =
        operands.size() < node.arguments.size() ? values_[node.arguments.back()] : Estimate{};
    const std::int64_t width = width_of(operands.front());
    const std::int64_t group = call.by ? call.by->at(binding_.cols()) : width;
    states_[id].clear();
    for (std::int64_t first = 0; first < width; first += group) {
      const auto read = [&](const auto& take) {
        for (std::int64_t column = first; column < std::min(first + group, width); ++column) {
          evaluate_column(slice, column);
          take(values_[operands.front()], values_[operands.back()]);
        }
      };
      states_[id].push_back(call.reduction->float64(read, parameter));
    }
  }

  Row row_of(NodeId id) {
    const auto slice = column_slice(program_, {id});
    Row row(width_of(id));
    for (std::int64_t column = 0; column < std::ssize(row); ++column) {
      evaluate_column(slice, column);
      row[column] = values_[id];
    }
    return row;
  }

  Row rearranged(const Node& node, std::int64_t width) {
    const std::int64_t cols = binding_.cols();
    Row row(width);
    if (node.is<action::Pick>()) {
      std::ranges::transform(row_of(node.arguments[1]), row.begin(),
                             [&](Estimate column) { return pick(node.arguments[0], column); });
      return row;
    }
    const Row first = row_of(node.arguments[0]);
    if (const auto* slice = std::get_if<action::Slice>(&node.action)) {
      for (std::int64_t i = 0; i < width; ++i)
        row[i] = first.at(slice->start.at(cols) + i * slice->step);
    } else if (const auto* repeat = std::get_if<action::Repeat>(&node.action)) {
      for (std::int64_t i = 0; i < width; ++i) row[i] = first.at(i / repeat->times.at(cols));
    } else if (const auto* join = std::get_if<action::Join>(&node.action)) {
      for (std::size_t part = 0; part < join->places.size(); ++part) {
        std::int64_t column = join->places[part].start.at(cols);
        for (const Estimate& x : part == 0 ? first : row_of(node.arguments[part])) {
          row.at(std::exchange(column, column + join->places[part].step)) = x;
        }
      }
    } else if (const auto* top = std::get_if<action::Top>(&node.action)) {
      row = top_columns(first, *top, top->by ? top->by->at(cols) : std::ssize(first));
    } else if (const auto* transform = std::get_if<action::Hadamard>(&node.action)) {
      row = transformed(first, transform->by ? transform->by->at(cols) : width);
    } else {
      row = scattered(first, row_of(node.arguments[1]), width);
    }
    return row;
  }

  static Row transformed(Row row, std::size_t group) {
    const Estimate scale = apply(Function::rsqrt, {Estimate{static_cast<double>(group)}});
    for (Estimate& x : row) x = x * scale;
    for (std::size_t distance = 1; distance < group; distance *= 2) {
      for (std::size_t i = 0; i < row.size(); ++i) {
        if ((i & distance) != 0) continue;
        const Estimate sum = apply(Function::add, {row[i], row.at(i + distance)});
        row[i + distance] = std::exchange(row[i], sum) - row[i + distance];
      }
    }
    return row;
  }

  // An input keeps all of its 64 bits here, as seeds have them.
  std::int64_t bits_of(NodeId id) const {
    const Node& node = program_.nodes[id];
    if (!node.is<action::Input>() || !node.arguments.empty()) {
      if (use_ == Use::storing && !values_[id].has_all_digits()) {
        reject(
            "{}: the interpreter works out seeds and offsets only below 2^53, but one is {:g}; "
            "pass it as an input of its own",
            program_.name, values_[id].value);
      }
      return to_i64(values_[id].value);
    }
    const std::size_t operand = node.as<action::Input>().operand;
    const BoundOperand& bound = binding_.operands()[operand];
    if (bound.operand->is_number()) return bound.integer;
    std::int64_t bits = to_i64(values_[id].value);
    if (bound.dtype == DType::i64) std::memcpy(&bits, row_data_[operand], sizeof bits);
    return bits;
  }

  // What follows from a seed that is not known to the bit has no bound.
  Estimate unless_unknown(Estimate found, std::span<const NodeId> seeds) const {
    for (const NodeId id : seeds) {
      const bool is_exact = program_.nodes[id].is<action::Input>() || values_[id].has_all_digits();
      if (values_[id].error > 0 || !is_exact) found.error = infinity;
    }
    return found;
  }

  Estimate uniform(const Node& call) const {
    const Random random{bits_of(call.arguments[0]), bits_of(call.arguments[1])};
    return unless_unknown({random.uniform(to_i64(values_[call.arguments[2]].value))},
                          std::span(call.arguments).first(2));
  }

  Estimate draw(const Node& node) {
    using enum action::Draw::Argument;
    const std::vector<NodeId>& ids = node.arguments;
    const DrawFilters filters{values_[ids[temperature]], values_[ids[top_k]], values_[ids[top_p]],
                              values_[ids[min_p]], node.as<action::Draw>().is_joint};
    if (!node.as<action::Draw>().is_random) return last_kept(row_of(ids[logits]), filters);
    const Random random{bits_of(ids[seed]), bits_of(ids[offset]), node.as<action::Draw>().is_apart};
    return unless_unknown(drawn_column(row_of(ids[logits]), filters, random),
                          std::span(ids).subspan(seed));
  }

  static Row scattered(const Row& values, const Row& columns, std::int64_t width) {
    Row row(width);
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!is_index_below(columns[i], width)) continue;
      Estimate& sum = row[static_cast<std::size_t>(columns[i].value)];
      sum = sum.value == 0 && sum.error == 0 ? values[i] : apply(Function::add, {sum, values[i]});
    }
    const Estimate most_doubtful = std::ranges::max(columns, {}, &Estimate::error);
    for (Estimate& element : row) element = unless_doubtful(element, most_doubtful);
    return row;
  }

  void evaluate_column(const std::vector<NodeId>& slice, std::int64_t column) {
    for (const NodeId id : slice) values_[id] = evaluate(id, column);
  }

  Estimate evaluate(NodeId id, std::int64_t column) {
    const Node& node = program_.nodes[id];
    const auto argument = [&](std::size_t i) {
      return i < node.arguments.size() ? values_[node.arguments[i]] : Estimate{};
    };
    return std::visit(
        Overloaded{
            [&](action::Input input) {
              return unless_doubtful({load(input.operand, argument(0), column)}, argument(0));
            },
            [&](action::Constant constant) { return Estimate{constant.value}; },
            [&](action::ColumnCount count) {
              return Estimate{static_cast<double>(count.of.at(binding_.cols()))};
            },
            [&](action::ColumnIndex) { return Estimate{static_cast<double>(column)}; },
            [&](action::RowNumber) { return Estimate{static_cast<double>(row_number_)}; },
            [&](action::Draw) { return draw(node); },
            [&](action::SumRows) { return sums_[id].sum(); },
            [&](action::Apply call) {
              if (call.function == Function::uniform) return uniform(node);
              if (call.function->typing == Typing::integral) require_exact(node);
              return apply(call.function, {argument(0), argument(1), argument(2)}, node.type);
            },
            [&](action::Broadcast) { return argument(0); },
            [&](action::Guard) { return argument(0); },
            [&](action::Round round) { return round_to(round.dtype, argument(0)); },
            [&](action::Pick) {
              return rows_[id].empty() ? pick(node.arguments[0], argument(1)) : rows_[id][column];
            },
            [&](const action::Reduce&) { return Estimate{}; },
            [&](action::Component component) {
              return states_[node.arguments[0]][column][component.index];
            },
            [&](const auto&) { return rows_[id].at(column); },
        },
        node.action);
  }

  void require_exact(const Node& call) const {
    for (const NodeId argument : call.arguments) {
      if (use_ == Use::checking || values_[argument].has_all_digits()) continue;
      reject(
          "{}: the interpreter has integers only below 2^53, but {} got {:g}; a GPU has all 64 "
          "bits",
          program_.name, quote(call.function()->name.text), values_[argument].value);
    }
  }

  double load(std::size_t operand, Estimate index, std::int64_t column) const {
    const BoundOperand& bound = binding_.operands()[operand];
    if (bound.operand->is_number()) {
      return is_integer(bound.dtype) ? static_cast<double>(bound.integer) : bound.real;
    }
    constexpr std::int64_t all_bits = -1;
    const std::byte* entry = entry_of(operand, index);
    if (entry != nullptr) return load_element(bound.dtype, entry, column * bound.column_stride);
    return bound.operand->form->is_zero_outside ? 0 : load_element(bound.dtype, &all_bits, 0);
  }

  Estimate pick(NodeId value, Estimate column) {
    const bool is_real = program_.nodes[value].type == Type::real;
    Estimate picked{is_real ? std::numeric_limits<double>::quiet_NaN() : -1};
    if (is_index_below(column, width_of(value))) {
      evaluate_column(column_slice(program_, {value}), static_cast<std::int64_t>(column.value));
      picked = values_[value];
    }
    return unless_doubtful(picked, column);
  }

  const Program& program_;
  const Binding& binding_;
  Use use_;
  std::map<std::int64_t, Sweep> sweeps_;
  std::vector<Estimate> values_;
  std::vector<Row> rows_;
  std::vector<std::vector<Components>> states_;  // for each group, or one for the row
  std::vector<Summation> sums_;
  std::map<std::size_t, std::vector<Summation>> column_sums_;  // by operand
  std::vector<std::byte*> row_data_;
  std::int64_t row_number_ = 0;
};

// Covers what the bounds do not model, such as the order of a particular plan's additions.
constexpr double relative_slack = 5e-6;

// Whether a right kernel could have stored `got` in an element of this dtype.
bool admits(Estimate expected, DType dtype, double got) {
  if (!expected.is_bounded()) return true;
  if (is_integer(dtype)) return std::abs(got - round_to(dtype, expected.value)) <= expected.error;
  if (dtype == DType::boolean && expected.error >= 1) return got == 0 || got == 1;
  if (!std::isfinite(expected.value)) {
    const double stored = round_to(dtype, expected.value);
    return std::isnan(stored) ? std::isnan(got) : got == stored;
  }
  const double tolerance =
      expected.error == 0 ? 0 : expected.error + relative_slack * std::abs(expected.value);
  return round_to(dtype, expected.value - tolerance) <= got &&
         got <= round_to(dtype, expected.value + tolerance);
}

}  // namespace

void interpret(const Program& program, const Binding& binding) {
  Interpreter(program, binding, Interpreter::Use::storing).run([&](const OutputElement& element) {
    const BoundOperand& bound = binding.operands()[element.operand];
    store_element(bound.dtype, element.row_data, element.column * bound.column_stride,
                  element.expected.value);
  });
}

std::vector<OutputCheck> check(const Program& program, const Binding& binding) {
  std::vector<OutputCheck> checks;
  std::vector<std::size_t> check_of(program.operands.size());
  for (const Output& output : program.outputs) {
    check_of[output.operand] = checks.size();
    checks.push_back({.name = program.operands[output.operand].name});
  }
  const auto note = [&](const OutputElement& element, double got) {
    OutputCheck& check = checks[check_of[element.operand]];
    const double error = std::abs(got - element.expected.value);
    ++check.elements;
    if (!element.expected.is_bounded()) ++check.unjudged;
    if (std::isfinite(error)) check.largest_error = std::max(check.largest_error, error);
    if (!admits(element.expected, binding.operands()[element.operand].dtype, got) &&
        check.mismatches++ == 0) {
      check.first_mismatch = {element.row, element.column, got, element.expected.value};
    }
  };
  // Where several rows write one element of a table, any of their values is right.
  std::map<std::pair<const std::byte*, std::int64_t>, std::pair<OutputElement, double>> of_tables;
  Interpreter(program, binding, Interpreter::Use::checking).run([&](const OutputElement& element) {
    const BoundOperand& bound = binding.operands()[element.operand];
    const double got =
        load_element(bound.dtype, element.row_data, element.column * bound.column_stride);
    if (!is_table(*bound.operand)) return note(element, got);
    auto& best =
        of_tables.try_emplace({element.row_data, element.column}, element, got).first->second;
    if (admits(element.expected, bound.dtype, got)) best.first = element;
  });
  for (const auto& [place, best] : of_tables) note(best.first, best.second);
  return checks;
}

}  // namespace rowjit::detail
