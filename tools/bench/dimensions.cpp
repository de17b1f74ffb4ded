#include "bench/dimensions.hpp"

#include <algorithm>
#include <numeric>

#include "ops/catalog/catalog.hpp"
#include "support/arithmetic.hpp"
#include "support/elements.hpp"
#include "support/errors.hpp"

namespace rowjit::tools {
namespace {

namespace action = detail::action;
using detail::is_table;
using detail::Node;
using detail::NodeId;
using detail::Program;

constexpr std::int64_t gibibyte = 1 << 30;
constexpr std::int64_t usual_axis_size = 32;

// Of a table that several rows read, as a context's positions are.
constexpr std::int64_t shared_entries = 4096;

Program program_of(const Request& request) {
  const detail::Operation& operation = detail::find_operation(request.op);
  return operation.program(operation.signature(request.dtype, request.options));
}

const Operand* input_at(const Program& program, NodeId id) {
  const auto* input = std::get_if<action::Input>(&program.nodes[id].action);
  return input != nullptr ? &program.operands[input->operand] : nullptr;
}

// The integer tensors that a value is made of.
std::set<std::string> integers_behind(const Program& program, NodeId value) {
  std::set<std::string> names;
  for (std::set<NodeId> pending{value}; !pending.empty();) {
    const NodeId id = pending.extract(*pending.rbegin()).value();
    if (const Operand* input = input_at(program, id)) {
      if (detail::is_integer(*input->dtype) && !input->is_number()) names.insert(input->name);
    } else {
      pending.insert(program.nodes[id].arguments.begin(), program.nodes[id].arguments.end());
    }
  }
  return names;
}

// Whether each entry is meant for one row.
bool is_streamed(const Operand& table) {
  return table.role == Role::output || table.form->is_zero_outside ||
         table.extent == Extent::matrix;
}

const std::string& indexed_axis(const Operand& table) {
  return table.form->axes[table.form->indexed.value()];
}

}  // namespace

Dimensions::Dimensions(const KernelChoice& choice)
    : program_(program_of(choice.request)),
      cols_(choice.request.cols),
      winners_(winners_of(operands_of(choice.request))),
      row_axes_{std::string(detail::any_axes)},
      sizes_(choice.axes) {
  const Operand& first = program_.operands.front();
  if (detail::names_axes(first)) row_axes_ = first.form->row_axes;
  row_bytes_ = detail::row_length(first, cols_, winners_) *
               static_cast<std::int64_t>(size_of(first.dtype.value()));
  // An index with several columns reads the table once for each.
  std::int64_t reads = 0;
  for (NodeId id = 0; id < program_.nodes.size(); ++id)
    reads += input_at(program_, id) == &first ? 1 : 0;
  row_bytes_ *= std::max<std::int64_t>(reads, 1);
  find_indices();
  if (choice.request.op == "norm_rotary_cache") size_packed_heads(choice);
  if (is_draft()) size_draft();
  size_rows(choice.request.rows);
  size_tables();
}

void Dimensions::find_indices() {
  for (const Node& node : program_.nodes) {
    if (node.is<action::Pick>() || node.is<action::Scatter>()) {
      column_indices_.merge(integers_behind(program_, node.arguments[1]));
    } else if (const auto* input = std::get_if<action::Input>(&node.action)) {
      if (is_table(program_.operands[input->operand])) add_index(input->operand, node.arguments[0]);
    }
  }
  for (const detail::Output& output : program_.outputs) {
    if (output.index) add_index(output.operand, *output.index);
  }
}

void Dimensions::add_index(std::size_t table, NodeId index) {
  indices_[program_.operands[table].name].merge(integers_behind(program_, index));
}

// Without their numbers, they are those of Llama 3 8B.
void Dimensions::size_packed_heads(const KernelChoice& choice) {
  const auto count = [&](const std::string& name, std::int64_t usual) {
    if (!choice.scalars.contains(name)) return usual;
    const auto as_count = [](auto any) { return static_cast<std::int64_t>(any); };
    return std::visit(as_count, choice.scalars.at(name));
  };
  const auto [queries, keys] =
      packed_heads_.emplace(PackedHeads{count("q_heads", 32), count("kv_heads", 8)});
  if (queries < 0 || keys < 1)
    detail::reject("a benchmark needs q_heads of 0 or more, and kv_heads of 1 or more");
  const std::int64_t heads = queries + 2 * keys;
  if (sizes_.try_emplace("heads", heads).first->second != heads)
    detail::reject("--axis makes heads {}, but q_heads + 2 * kv_heads is {}", sizes_["heads"],
                   heads);
}

// The steps of a draft index its tables, and its tokens only their columns.
void Dimensions::size_draft() {
  sizes_.try_emplace("positions", winners_ + 1);
  if (program_.has("draft")) sizes_.try_emplace("drafted", winners_);
  for (auto& [table, inputs] : indices_) inputs.clear();
}

// A paged cache has an entry for each head of a slot.
std::int64_t Dimensions::entries_per_index(const Operand& table) const {
  return packed_heads_ && table.role == Role::output ? packed_heads_->keys : 1;
}

void Dimensions::size_rows(std::optional<std::int64_t> rows) {
  std::vector<std::string> open;
  Shape given;
  for (const std::string& axis : row_axes_) {
    if (sizes_.contains(axis)) {
      given.push_back(sizes_[axis]);
    } else {
      open.push_back(axis);
    }
  }
  rows_ = element_count(given);
  if (rows && (open.empty() ? *rows != rows_ : *rows % rows_ != 0)) {
    detail::reject("--rows is {}, but by --axis it must be {}{}", *rows,
                   open.empty() ? "" : "a multiple of ", rows_);
  }
  for (std::size_t i = open.size(); i-- > 1;) {
    rows_ *= sizes_[open[i]] = rows ? std::gcd(usual_axis_size, *rows / rows_) : usual_axis_size;
  }
  if (open.empty()) return;
  const std::int64_t wanted = rows.value_or(detail::divide_up(gibibyte, row_bytes_));
  rows_ *= sizes_[open.front()] = detail::divide_up(wanted, rows_);
}

void Dimensions::size_tables() {
  std::set<std::string> distinct;
  for (const auto& [table, inputs] : indices_) {
    if (is_streamed(operand(table))) distinct.insert(inputs.begin(), inputs.end());
  }
  AxisSizes entries;
  for (const Operand& table : program_.operands) {
    if (!is_table(table)) continue;
    std::int64_t& size = entries.try_emplace(indexed_axis(table), 1).first->second;
    if (!indices_.contains(table.name)) continue;
    // With no input behind it, an index is a column, such as that of an argmax.
    if (indices_[table.name].empty()) size = std::max(size, cols_);
    for (const std::string& input : indices_[table.name]) {
      const std::int64_t count = index_count(input) * entries_per_index(table);
      size = std::max(size, distinct.contains(input) ? count : std::min(count, shared_entries));
    }
  }
  sizes_.merge(entries);
}

const Operand& Dimensions::operand(const std::string& name) const {
  return *std::ranges::find(program_.operands, name, &Operand::name);
}

std::int64_t Dimensions::index_count(const std::string& input) const {
  return is_table(operand(input)) ? rows_ : element_count(shape_of(operand(input)));
}

AxisSizes Dimensions::named_sizes() const {
  return detail::names_axes(program_.operands.front()) ? sizes_ : AxisSizes{};
}

AxisSizes Dimensions::shrunk_to(std::int64_t rows) const {
  AxisSizes sizes;
  std::int64_t product = 1;
  for (const std::string& axis : row_axes_)
    product *= sizes[axis] = std::min<std::int64_t>(sizes_.at(axis), 3);
  for (auto axis = row_axes_.rbegin(); axis != row_axes_.rend(); ++axis) {
    std::int64_t& size = sizes[*axis];
    product /= size;
    size = std::clamp(rows / product, size, sizes_.at(*axis));
    product *= size;
  }
  if (packed_heads_) sizes["heads"] = sizes_.at("heads");
  return sizes;
}

std::vector<std::string> Dimensions::axes_of(const Operand& operand) const {
  if (detail::names_axes(operand)) return operand.form->axes;
  const bool has_rows =
      detail::varies_by_row(operand.extent) && !detail::names_axes(program_.operands.front());
  return has_rows ? row_axes_ : std::vector<std::string>{};
}

Shape Dimensions::shape_of(const Operand& operand) const {
  Shape shape;
  for (const std::string& axis : axes_of(operand)) shape.push_back(sizes_.at(axis));
  if (detail::varies_by_column(operand.extent))
    shape.push_back(detail::row_length(operand, cols_, winners_));
  return shape;
}

Dimensions::Window Dimensions::window_of(const Operand& operand, std::int64_t row) const {
  AxisSizes place;
  for (auto axis = row_axes_.rbegin(); axis != row_axes_.rend(); ++axis) {
    place[*axis] = row % sizes_.at(*axis);
    row /= sizes_.at(*axis);
  }
  const std::vector<std::string> axes = axes_of(operand);
  Window window{shape_of(operand), {}, 0};
  window.strides.resize(window.shape.size());
  std::int64_t stride = 1;
  for (std::size_t i = window.shape.size(); i-- > 0;) {
    window.strides[i] = stride;
    stride *= window.shape[i];
    if (i >= axes.size() || (is_table(operand) && operand.form->indexed == i)) continue;
    window.offset += place.at(axes[i]) * window.strides[i];
    window.shape[i] = 1;
  }
  return window;
}

std::int64_t Dimensions::index_range(const Operand& input) const {
  std::int64_t range = 0;
  for (const auto& [table, inputs] : indices_) {
    if (!inputs.contains(input.name)) continue;
    const std::int64_t entries =
        sizes_.at(indexed_axis(operand(table))) / entries_per_index(operand(table));
    range = range == 0 ? entries : std::min(range, entries);
  }
  return range;
}

bool Dimensions::has_distinct_indices(const detail::Output& table) const {
  const Operand* index = input_at(program_, table.index.value());
  if (index == nullptr || index->is_number() || is_table(*index)) return false;
  const auto is_kept_apart = [&](const std::string& axis) {
    const Operand& output = program_.operands[table.operand];
    return index->form->has(axis) || (output.form->has(axis) && axis != indexed_axis(output));
  };
  return detail::is_wide_integer(*index->dtype) && std::ranges::all_of(row_axes_, is_kept_apart) &&
         index_range(*index) >= index_count(index->name);
}

// A formula's backward takes all of the formula's inputs, but may not need them all.
std::int64_t Dimensions::columns_read(const Operand& input) const {
  const std::int64_t length = detail::row_length(input, cols_, winners_);
  const auto is_input = [&](NodeId id) { return input_at(program_, id) == &input; };
  if (std::ranges::any_of(program_.outputs, [&](const detail::Output& output) {
        return is_input(output.value) || (output.index && is_input(*output.index));
      })) {
    return length;
  }
  std::int64_t columns = 0;
  for (const Node& node : program_.nodes) {
    if (std::ranges::none_of(node.arguments, is_input)) continue;
    const auto* slice = std::get_if<action::Slice>(&node.action);
    columns += slice != nullptr ? node.width.at(cols_) * slice->step : length;
  }
  return std::min(columns, length);
}

std::int64_t Dimensions::bytes_touched(const Operand& tensor) const {
  Shape shape = shape_of(tensor);
  if (tensor.role == Role::input) {
    const std::int64_t columns = columns_read(operand(tensor.name));
    if (columns == 0) return 0;
    if (detail::varies_by_column(tensor.extent)) shape.back() = columns;
  }
  // One row of each is read in full.
  if (is_table(tensor) && is_draft()) shape[*tensor.form->indexed] = 1;
  if (is_table(tensor) && !indices_.at(tensor.name).empty()) {
    std::int64_t chosen = 0;
    for (const std::string& input : indices_.at(tensor.name))
      chosen += index_count(input) * entries_per_index(tensor);
    std::int64_t& entries = shape[*tensor.form->indexed];
    entries = std::min(entries, chosen);
  }
  return element_count(shape) * static_cast<std::int64_t>(size_of(tensor.dtype.value()));
}

}  // namespace rowjit::tools
