// What a caller that owns the memory has to know of an operation: which outputs to make, of what
// shape and dtype, and how a call leads to that of its backward. All of it follows from the
// Operation, so a binding needs no code for any one of them.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "call/named_axes.hpp"
#include "call/operand_set.hpp"
#include "call/operation.hpp"
#include "support/arithmetic.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {

// The shape of a tensor in a call whose matrices have the shape `matrix`. Lengths may be symbols.
template <class Length>
std::vector<Length> shape_of(Extent extent, std::type_identity_t<std::span<const Length>> matrix,
                             const Length& k) {
  std::vector<Length> shape;
  shape.reserve(matrix.size());
  if (varies_by_row(extent)) shape.assign(matrix.begin(), matrix.end() - 1);
  if (extent == Extent::per_group) {
    shape.push_back(divide_up(matrix.back(), group_columns));
  } else if (varies_by_column(extent)) {
    shape.push_back(extent == Extent::per_winner ? k : matrix.back());
  }
  return shape;
}

// The same for any operand. `given(operand)` has the shape of each tensor that the call has, as an
// optional span or vector; the first operand is one. `number` makes a Length a plain one.
template <class Length>
std::vector<Length> shape_of(const OperationInfo& operation, std::size_t index, auto given,
                             auto number, const Length& k) {
  const Operand& operand = operation.operands[index];
  const Operand& first = operation.operands.front();
  const auto first_shape = given(0).value();
  const std::span<const Length> matrix(first_shape);
  if (matrix.empty()) {
    reject("{}: {} has no axes; it needs at least one", operation.name, first.name);
  }
  if (first.form == nullptr && operand.form == nullptr) return shape_of(operand.extent, matrix, k);

  std::vector<Length> shape;
  shape.reserve(Dims::max_rank);
  const auto append = [&](std::span<const Length> sizes) {
    shape.insert(shape.end(), sizes.begin(), sizes.end());
  };
  if (!names_axes(first)) {
    if (varies_by_row(operand.extent)) append(matrix.first(matrix.size() - 1));
  } else if (operand.form != nullptr) {
    const NamedAxes axes(operation, [&](std::size_t each) {
      const auto own = given(each);
      return own ? std::optional(own->size()) : std::nullopt;
    });
    for (const std::string& name : operand.form->axes) {
      const AxisPlace& place = axes[name];
      const auto source = given(place.operand).value();
      append(std::span(source).subspan(place.first, place.count));
    }
  }
  if (!varies_by_column(operand.extent)) return shape;
  // Only a width that has to be worked out costs a symbol its generality.
  const bool follows_k = operand.form != nullptr ? operand.form->width_per_number.has_value()
                                                 : operand.extent == Extent::per_winner;
  if (const Size width = width_of(operand, follows_k ? number(k) : 0);
      width == width_of(first, 0)) {
    shape.push_back(matrix.back());
  } else {
    const std::int64_t cols = width.is_constant() ? 0 : cols_of(operation, number(matrix.back()));
    shape.push_back(Length(std::max<std::int64_t>(width.at(cols), 0)));
  }
  return shape;
}

// A call of which some gradients will be wanted.
struct RecordedCall {
  const Operation& operation;
  Signature inputs;  // without the optional numbers that have their defaults
  OperandSet outputs;
  OperandSet wanted;  // the inputs that need a gradient

  bool has(std::string_view operand) const;
  bool wants(std::string_view input) const;
  std::optional<DType> dtype_of(std::string_view input) const;
};

// For each operand of one operation, an operand of the other or none.
using OperandMap = std::array<std::optional<std::uint8_t>, max_operands>;

// How one call leads to that of its backward. The maps go from the forward's operands to the
// backward's.
struct Wiring {
  OperandSet kept;  // what the backward takes of the call, even outputs that it did not ask for
  OperandMap values{};
  OperandMap gradients{};  // an input for each output, and an output for each input
};

class Contract {
 public:
  // `backward` is null if the operation has none. Both must outlive the contract.
  Contract(const Operation& operation, const Operation* backward);

  const Operation& operation;
  const Operation* const backward;

  OperandSet tensor_inputs;
  OperandSet numbers;
  OperandSet outputs;
  OperandSet required;        // a call must name these inputs, and has these outputs
  OperandSet written_tables;  // outputs that only the caller can bring

  // With none of these, a row's results are its own, and a call needs no scratch.
  OperandSet mixing_rows;

  std::optional<std::size_t> compiled_number;  // the first, which widths may follow from

  // The output that `operation.sum` names, and its terms.
  std::optional<std::size_t> sum;
  OperandSet terms;

  DType usual_dtype(std::size_t output, const Signature& inputs) const;

  // The input whose shape an output has, where `shape_of` would miss the heads.
  std::optional<std::size_t> shape_model(std::size_t output, const Signature& inputs) const;

  Wiring wire(const RecordedCall& call) const;

  // What the wiring of one call or another keeps.
  OperandSet ever_kept() const;

 private:
  // One way to join an operand of the backward to the forward. The first that applies counts.
  struct Route {
    std::uint8_t backward_operand;
    std::optional<std::uint8_t> forward_operand;  // none leaves the backward's out
    bool is_gradient;
    Link::Condition applies;
  };

  void sort_operand(std::size_t index);
  std::optional<Route> route_for(const Link& link) const;
  bool can_have(std::size_t operand, const RecordedCall& call) const;

  OperandMap needs_{};
  std::vector<Route> routes_;
};

}  // namespace rowjit::detail
