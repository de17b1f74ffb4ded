// An operation as Python knows it, and the objects of one of its calls.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "call/contract.hpp"
#include "objects.hpp"
#include "pytorch.hpp"

namespace rowjit::python {

// Lasts until the process ends.
struct NativeOperation : detail::Contract {
  // Throws if there is no such operation.
  static NativeOperation& with_id(std::string_view id);

  explicit NativeOperation(const detail::Operation& operation);

  const Operand& operand(std::size_t index) const { return operation.operands[index]; }
  std::optional<std::size_t> index_of(nb::handle name) const;

  std::vector<nb::object> names;  // of the operands, interned
  OperandSet tables;
  std::optional<std::size_t> unsorted;  // that switch, in top-k
  const NativeOperation* native_backward = nullptr;

  // The package sets these.
  nb::object apply;          // of its autograd function
  nb::object dispatch_call;  // takes the operands of a call that is not plain
};

// How a call asks for an output: with True, a dtype, a dtype and a shape, or a tensor to fill.
// After the shape, or None for it, may come `inner_axes`.
// Each member is null where it leaves the choice to the contract.
struct OutputRequest {
  explicit OutputRequest(nb::handle request);

  nb::handle dtype;
  nb::handle shape;
  nb::handle tensor;

  // So many of the axes before the last lie inside it in memory, as an image's do in its channels.
  std::size_t inner_axes = 0;
};

// The objects of a call, in the order of its operands. None, and False for an output, leave one
// out.
class Operands {
 public:
  explicit Operands(const NativeOperation& operation) : operation_(&operation) {}

  // Throws where `take` would fail.
  Operands(const NativeOperation& operation, const nb::dict& by_name);

  // False if an operand is unknown, missing or of the wrong kind. The package then says which.
  bool take(const nb::dict& by_name);

  void give(std::size_t operand, nb::object object) {
    put(operand, std::move(object));
    given_.add(operand);
  }

  nb::dict by_name() const;

  const NativeOperation& operation() const { return *operation_; }
  nb::handle operator[](std::size_t operand) const { return objects_[operand]; }
  void put(std::size_t operand, nb::object object) { objects_.put(operand, std::move(object)); }

  OperandSet tensor_inputs() const { return given_ & operation_->tensor_inputs; }
  OperandSet numbers() const { return given_ & operation_->numbers; }

  // The outputs that the call asks for, and those that it must have.
  OperandSet results() const { return (given_ | operation_->required) & operation_->outputs; }

  // Without the tensors, whose dtypes the caller may have at hand.
  detail::Signature signature_of_numbers() const;

  // The same with them, whether they have data or not.
  detail::Signature signature() const;

  nb::tuple tuple_of(OperandSet operands) const;

  [[noreturn]] void refuse_dtype(std::size_t operand, nb::handle dtype) const;

 private:
  bool can_be(std::size_t operand, nb::handle value) const;

  const NativeOperation* operation_;
  Objects objects_;
  OperandSet given_;
};

}  // namespace rowjit::python
