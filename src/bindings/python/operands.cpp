#include "operands.hpp"

#include <algorithm>
#include <map>
#include <memory>

#include "ops/catalog/catalog.hpp"
#include "runtime/facts.hpp"
#include "support/elements.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::python {

NativeOperation& NativeOperation::with_id(std::string_view id) {
  // The GIL guards it. Never destroyed, because Python has ended by the time static objects are.
  static auto& known = *new std::map<const detail::Operation*, std::unique_ptr<NativeOperation>>;
  const detail::Operation& operation = detail::find_operation(id);
  std::unique_ptr<NativeOperation>& found = known[&operation];
  if (!found) found = std::make_unique<NativeOperation>(operation);
  return *found;
}

NativeOperation::NativeOperation(const detail::Operation& operation)
    : Contract(detail::contract_of(operation)) {
  for (const Operand& each : operation.operands) {
    if (detail::is_table(each)) tables.add(names.size());
    if (operation.formula == nullptr && each.name == "unsorted") unsorted = names.size();
    names.push_back(Torch::interned(each.name.c_str()));
  }
  if (backward != nullptr) native_backward = &with_id(backward->id());
  // A formula may sum over rows anywhere in its text, which only its program shows.
  if (operation.formula == nullptr) return;
  const DType dtype = operand(0).dtype.value_or(DType::f32);
  if (detail::ProgramFacts::of(operation, operation.signature(dtype, {})).sums.any())
    mixing_rows.add(0);
}

std::optional<std::size_t> NativeOperation::index_of(nb::handle name) const {
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i].is(name)) return i;
  }
  // A name that was put together at run time is not interned.
  const auto found = std::ranges::find_if(names, [&](nb::handle each) { return each.equal(name); });
  if (found == names.end()) return std::nullopt;
  return found - names.begin();
}

OutputRequest::OutputRequest(nb::handle request) {
  if (!request.is_valid() || request.is(Py_True)) return;
  if (PyTuple_Check(request.ptr())) {
    dtype = PyTuple_GetItem(request.ptr(), 0);
    if (PyTuple_GetItem(request.ptr(), 1) != Py_None) shape = PyTuple_GetItem(request.ptr(), 1);
    if (PyTuple_Size(request.ptr()) == 3) inner_axes = nb::cast<std::size_t>(request[2]);
  } else {
    (request.type().is(Torch::instance().dtype_type) ? dtype : tensor) = request;
  }
}

Operands::Operands(const NativeOperation& operation, const nb::dict& by_name)
    : Operands(operation) {
  if (!take(by_name)) {
    const std::string& name = operation.operation.name;
    throw nb::type_error((name + ": an operand is unknown, missing or of the wrong type").c_str());
  }
}

bool Operands::take(const nb::dict& by_name) {
  Py_ssize_t position = 0;
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  while (PyDict_Next(by_name.ptr(), &position, &name, &value) != 0) {
    const auto operand = operation_->index_of(name);
    if (!operand) return false;
    if (value == Py_None || (value == Py_False && operation_->outputs.has(*operand))) continue;
    if (!can_be(*operand, value)) return false;
    give(*operand, nb::borrow(value));
  }
  const OperandSet needed =
      operation_->required - (operation_->outputs - operation_->written_tables);
  return (needed - given_).empty();
}

nb::dict Operands::by_name() const {
  nb::dict operands;
  for (const std::size_t index : given_) operands[operation_->names[index]] = objects_[index];
  return operands;
}

bool Operands::can_be(std::size_t operand, nb::handle value) const {
  const Torch& torch = Torch::instance();
  const auto is_dtype = [&](nb::handle object) { return object.type().is(torch.dtype_type); };
  PyObject* object = value.ptr();
  if (operation_->numbers.has(operand)) {
    const bool is_real = operation_->operand(operand).dtype == DType::f32;
    return (is_real && PyFloat_Check(object)) || PyLong_Check(object) ||
           nb::isinstance(value, torch.symbols);
  }
  if ((operation_->tensor_inputs | operation_->written_tables).has(operand))
    return torch.is_tensor(value);
  if (PyTuple_Check(object)) {
    const Py_ssize_t size = PyTuple_Size(object);
    return (size == 2 || size == 3) && is_dtype(PyTuple_GetItem(object, 0));
  }
  return object == Py_True || is_dtype(value) || torch.is_tensor(value);
}

detail::Signature Operands::signature_of_numbers() const {
  detail::Signature signature;
  for (const std::size_t index : numbers()) {
    const Operand& number = operation_->operand(index);
    PyObject* value = objects_[index].ptr();
    const bool is_left_out = number.presence != Presence::required &&
                             (PyFloat_Check(value) || PyLong_Check(value)) &&
                             nb::cast<double>(objects_[index]) == number.default_value;
    if (!is_left_out) signature.add(index, *number.dtype);
  }
  return signature;
}

detail::Signature Operands::signature() const {
  detail::Signature signature = signature_of_numbers();
  for (const std::size_t index : tensor_inputs()) {
    const nb::object dtype = nb::getattr(objects_[index], Torch::instance().dtype_name);
    const std::optional<DType> known = Torch::instance().dtype_from(dtype);
    if (!known) refuse_dtype(index, dtype);
    signature.add(index, *known);
  }
  return signature;
}

nb::tuple Operands::tuple_of(OperandSet operands) const {
  nb::tuple tuple = blank_tuple(operands.size());
  Py_ssize_t position = 0;
  for (const std::size_t index : operands) {
    PyTuple_SetItem(tuple.ptr(), position++, objects_[index].inc_ref().ptr());
  }
  return tuple;
}

void Operands::refuse_dtype(std::size_t operand, nb::handle dtype) const {
  const Operand& declared = operation_->operand(operand);
  std::vector<std::string> names;
  for (const DType valid : declared.dtypes) names.emplace_back(name_of(valid));
  const std::string remedy =
      names.empty() ? "rowjit takes float32, float16 and bfloat16, and int32 or int64 targets"
                    : "it must be " + detail::join(names, " or ");
  const std::string found = nb::str(nb::str(dtype).attr("removeprefix")("torch.")).c_str();
  throw nb::type_error(
      formatted("{}: {} is {}; {}", operation_->operation.name, declared.name, found, remedy)
          .c_str());
}

}  // namespace rowjit::python
