#pragma once

#include <array>
#include <cstddef>
#include <utility>

#include "call/operand_set.hpp"
#include "pytorch.hpp"

namespace rowjit::python {

using detail::OperandSet;

// A Python object for some of an operation's operands. It touches only the slots in use, because
// clearing and releasing them all shows in the time of a call.
class Objects {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): with that, `Objects()` would clear the slots.
  Objects() {}

  Objects(const Objects& other) : held_(other.held_) {
    for (const std::size_t operand : held_) slots_[operand] = other[operand].inc_ref().ptr();
  }

  Objects& operator=(const Objects&) = delete;

  ~Objects() {
    for (const std::size_t operand : held_) Py_XDECREF(slots_[operand]);
  }

  // Null if there is none.
  nb::handle operator[](std::size_t operand) const {
    return held_.has(operand) ? slots_[operand] : nullptr;
  }

  void put(std::size_t operand, nb::object object) {
    const nb::object replaced = nb::steal((*this)[operand]);
    slots_[operand] = object.release().ptr();
    held_.add(operand);
  }

 private:
  OperandSet held_;
  std::array<PyObject*, detail::max_operands> slots_;
};

}  // namespace rowjit::python
