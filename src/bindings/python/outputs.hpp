// The dtype and shape of each output of a call, by its request or else by the contract.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "operands.hpp"
#include "support/errors.hpp"

namespace rowjit::python {

// A size that may be a torch.SymInt.
struct AnySize {
  AnySize() = default;
  explicit AnySize(nb::handle size) : value(nb::borrow(size)) {}
  explicit AnySize(std::int64_t size) : value(nb::int_(size)) {}

  // Whatever is being compiled then serves only this value.
  explicit operator std::int64_t() const { return nb::cast<std::int64_t>(nb::int_(value)); }

  friend AnySize divide_up(const AnySize& a, std::int64_t b) {
    return AnySize((a.value + nb::int_(b - 1)).floor_div(nb::int_(b)));
  }

  nb::object value;
};

template <class Size>
std::vector<Size> sizes_in(nb::handle sequence) {
  std::vector<Size> sizes;
  for (const nb::handle size : sequence) {
    if constexpr (std::is_same_v<Size, AnySize>) {
      sizes.emplace_back(size);
    } else {
      sizes.push_back(nb::cast<Size>(size));
    }
  }
  return sizes;
}

nb::tuple tuple_of(const std::vector<AnySize>& sizes);

// `GivenShape` is as `detail::shape_of` takes it.
template <class Size, class GivenShape>
struct Outputs {
  const Operands& operands;
  const detail::Signature& inputs;
  GivenShape given;
  Size k;

  nb::handle dtype(std::size_t output, const OutputRequest& request) const {
    if (request.dtype.is_valid()) return request.dtype;
    return Torch::instance().dtype_for(operands.operation().usual_dtype(output, inputs));
  }

  std::vector<Size> shape(std::size_t output, const OutputRequest& request) const {
    const NativeOperation& operation = operands.operation();
    if (request.shape.is_valid()) return sizes_in<Size>(request.shape);
    if (const auto model = operation.shape_model(output, inputs)) {
      return sizes_in<Size>(operands[*model].attr("shape"));
    }
    const auto number = [](const Size& size) { return static_cast<std::int64_t>(size); };
    return detail::shape_of(operation.operation, output, given, number, k);
  }
};

// That of the first operand, which is a tensor or a request for one.
nb::object matrix_shape(const Operands& operands);

// The outputs that a call makes only for its backward, whichever gradients are wanted.
OperandSet kept_outputs(const Operands& operands, const detail::Signature& inputs);

// A shape, a dtype and inner axes for each result, and then for each kept output if `keeps`. It
// needs no data.
nb::list describe_outputs(const NativeOperation& operation, const nb::dict& by_name, bool keeps);

}  // namespace rowjit::python
