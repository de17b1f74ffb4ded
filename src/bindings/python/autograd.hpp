// Differentiates a call by its contract. The launch comes first, and autograd is told afterwards,
// so that its function gets only the tensors that need a gradient.
#pragma once

#include <memory>

#include "operands.hpp"

namespace rowjit::python {

// What the backward needs of a call, but for the tensors, which autograd keeps.
class Record {
 public:
  Record(const Operands& operands, const detail::Signature& inputs, OperandSet wanted,
         bool donates);

  // Those that the call has to make.
  OperandSet outputs() const { return results_ | (wiring_.kept & operation_->outputs); }

  // The first operand's gradient is to lie in memory as that does.
  void note_layout(const Operands& operands);

  // Gives the results of a plain call, once they are made, to the operation's autograd function.
  static nb::object apply(std::unique_ptr<Record> record, const Operands& operands);

  // That function's forward, which takes the context, the wanted inputs and the record.
  static PyObject* forward(PyObject* module, PyObject* const* arguments, Py_ssize_t count) noexcept;

  // The same for a registered operator. `outputs` are as `run` gives them if it keeps.
  static void save(const NativeOperation& operation, nb::handle context, const nb::dict& by_name,
                   const nb::list& wanted, const nb::list& outputs);

  // The gradients of the wanted inputs, and None for the record.
  static nb::tuple backward(nb::handle context, const nb::args& upstream);

 private:
  void require_no_table_is_wanted() const;
  bool attach(nb::handle context, nb::handle capsule) noexcept;

  Objects differentiate(nb::handle context, const Objects& upstream, OperandSet seeded) const;
  void call_backward(Operands& operands) const;
  nb::object request_for(std::size_t input) const;
  nb::tuple unshared_shape(std::size_t input) const;
  nb::tuple per_column_shape(std::size_t input) const;

  const NativeOperation* operation_;
  detail::Signature inputs_;
  OperandSet results_;
  OperandSet wanted_;
  bool donates_;
  std::size_t inner_axes_ = 0;
  detail::Wiring wiring_;
  OperandSet saved_;  // of what the backward takes, that which autograd keeps

  // The rest of what the backward takes, and the shape of each input whose gradient
  // may not have the usual one.
  Objects notes_;

  // On their way to autograd.
  nb::object results_tuple_;
  nb::object saved_tuple_;
};

}  // namespace rowjit::python
