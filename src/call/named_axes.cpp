#include "call/named_axes.hpp"

#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {

std::vector<AxisPlace> places_in(const OperationInfo& operation, std::size_t index,
                                 std::size_t rank) {
  const Operand& operand = operation.operands[index];
  if (operand.form == nullptr || (operand.may_be_shared && rank == 0)) return {};
  const Form& form = *operand.form;
  const bool is_open = form.has(any_axes);
  const std::size_t fixed = form.axes.size() - (is_open ? 1 : 0) + (form.width ? 1 : 0);
  if (rank < fixed || (rank > fixed && !is_open)) {
    reject("{}: {} has {} {}, but is declared as {}", operation.name, operand.name, rank,
           rank == 1 ? "axis" : "axes", operand.shape);
  }
  std::vector<AxisPlace> places;
  for (std::size_t i = 0, first = 0; i < form.axes.size(); first += places[i++].count) {
    places.push_back({form.axes[i], index, first, form.axes[i] == any_axes ? rank - fixed : 1,
                      form.indexed == i});
  }
  return places;
}

NamedAxes::NamedAxes(const OperationInfo& operation,
                     const std::function<std::optional<std::size_t>(std::size_t)>& rank_of)
    : operation_(operation) {
  for (std::size_t i = 0; i < operation.operands.size(); ++i) {
    if (const auto rank = rank_of(i))
      std::ranges::copy(places_in(operation, i, *rank), std::back_inserter(places_));
  }
  // If only tensors with no axes are declared with it, it stands for none.
  places_.push_back({any_axes, 0, 0, 0, false});
}

const AxisPlace& NamedAxes::operator[](std::string_view name) const {
  const auto found = std::ranges::find(places_, name, &AxisPlace::name);
  if (found == places_.end())
    reject("{}: no tensor of this call has the axis {}", operation_.name, name);
  return *found;
}

std::int64_t cols_of(const OperationInfo& operation, std::int64_t length) {
  const Operand& first = operation.operands.front();
  if (first.form == nullptr) return length;
  const Size width = first.form->width.value();
  const std::optional<std::int64_t> cols = length < 0 ? std::nullopt : width.cols_for(length);
  if (!cols)
    reject("{}: {} has {}, which cannot be {}", operation.name, first.name,
           counted(length, "column"), width.text());
  return *cols;
}

}  // namespace rowjit::detail
