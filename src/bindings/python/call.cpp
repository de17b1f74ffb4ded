#include "call.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "autograd.hpp"
#include "call/numbers.hpp"
#include "launch.hpp"
#include "outputs.hpp"
#include "plain.hpp"
#include "runtime/spec.hpp"
#include "support/elements.hpp"
#include "tensors.hpp"

namespace rowjit::python {
namespace {

class Call {
 public:
  explicit Call(Operands& operands)
      : operands_(operands), inputs_(operands.signature_of_numbers()) {}

  // `view_of` may give none for a tensor, and the call is then given up.
  bool read(auto view_of) {
    for (const std::size_t index : operands_.numbers()) {
      if (!read_number(index)) return false;
    }
    for (const std::size_t index : operands_.results()) {
      if (OutputRequest(operands_[index]).tensor.is_valid()) filled_.add(index);
    }
    for (const std::size_t index : operands_.tensor_inputs() | filled_) {
      const std::optional<DLTensor> view = view_of(operands_[index]);
      if (!view) return false;
      read_tensor(index, *view);
    }
    if (!can_run_on(device_)) refuse_device();
    return true;
  }

  const detail::Signature& inputs() const { return inputs_; }

  // Whether a kernel can take the first operand's shape, and its rows have any `wanted` length.
  bool has_rows(std::optional<std::int64_t> wanted) const {
    if (!given_.has(0)) return !wanted;
    const Dims& shape = slots_[0].view.shape;
    const std::int64_t cols = shape.empty() ? 0 : shape[shape.size() - 1];
    return cols != 0 && cols == wanted.value_or(cols);
  }

  OperandSet filled() const { return filled_; }
  OperandSet strided() const { return strided_; }

  // Puts a tensor in the place of each request.
  void run(OperandSet made) {
    const OnDevice scope(device_);
    const bool is_requested = !given_.has(0);
    std::vector<std::int64_t> requested;
    if (is_requested) requested = sizes_in<std::int64_t>(matrix_shape(operands_));
    const auto given = [&](std::size_t index) -> std::optional<std::span<const std::int64_t>> {
      if (index == 0 && is_requested) return requested;
      if (!(operands_.tensor_inputs() | filled_).has(index)) return std::nullopt;
      return slots_[index].view.shape;
    };
    const Outputs<std::int64_t, decltype(given)> outputs{operands_, inputs_, given, winners()};
    for (const std::size_t index : made - filled_) {
      const OutputRequest request(operands_[index]);
      operands_.put(index, allocate(device_, outputs.shape(index, request),
                                    outputs.dtype(index, request), request.inner_axes));
      const DLTensor view = borrow(operands_[index]);
      take_view(index, view);
      if (request.inner_axes > 0 && !has_dense_rows(view)) strided_.add(index);
    }
    const OperandSet copied = strided_.empty() || can_read_across() ? OperandSet() : strided_;
    for (const std::size_t index : copied) use_dense_copy(index);
    sort_if_kernel_is_lacking();
    const nb::object scratch = make_scratch(made);
    launch(operation_.operation, given_, device_);
    for (const std::size_t index : copied& made)
      operands_[index].attr("detach")().attr("copy_")(copies_[index]);
    // Autograd then refuses any use of what it had saved there.
    if (!filled_.empty()) Torch::instance().increment_version(operands_.tuple_of(filled_));
  }

 private:
  // Holds nothing until it is stored to, because clearing them all shows in the time of a call.
  union Slot {
    Slot() {}
    View view;
  };

  bool read_number(std::size_t index) {
    PyObject* number = operands_[index].ptr();
    if (PyFloat_Check(number)) {
      given_.set(index, PyFloat_AsDouble(number));
    } else if (PyLong_Check(number)) {
      const std::int64_t integer = PyLong_AsLongLong(number);
      if (integer == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
      given_.set(index, integer);
    }
    return given_.has(index);
  }

  void read_tensor(std::size_t index, const DLTensor& tensor) {
    take_device(index, tensor.device);
    const bool is_input = !filled_.has(index);
    const Operand& operand = operation_.operand(index);
    take_view(index, tensor);
    // Scales are so few that a kernel writes them in any layout, which beats a copy.
    const bool is_scales = !is_input && operand.extent == Extent::per_group;
    if (detail::varies_by_column(operand.extent) && !is_scales && !has_dense_rows(tensor)) {
      if (detail::may_be_strided(operand) && has_dense_columns(tensor)) {
        strided_.add(index);
      } else if (is_input) {
        use_dense_copy(index);
      }
    }
    if (is_input) inputs_.add(index, slots_[index].view.dtype);
  }

  bool can_read_across() const {
    try {
      return !is_batch_invariant() && detail::is_read_across(operation_.operation, given_) &&
             !lacks_kernel(operation_.operation, given_, device_);
    } catch (const Error& error) {
      // The axes of dense copies may merge where these do not. If not, the launch says so again.
      if (error.kind() != ErrorKind::invalid_argument) throw;
      return false;
    }
  }

  // Sorted winners will do for a call that takes them in any order.
  void sort_if_kernel_is_lacking() {
    const std::optional<std::size_t> unsorted = operation_.unsorted;
    if (unsorted && inputs_[*unsorted] && lacks_kernel(operation_.operation, given_, device_))
      given_.set(*unsorted, std::int64_t{0});
  }

  void use_dense_copy(std::size_t index) {
    const nb::handle tensor = operands_[index];
    const DLTensor view = borrow(tensor);
    copies_.put(index, operation_.outputs.has(index)
                           ? allocate(device_, shape_of(view), tensor.attr("dtype"))
                           : with_dense_rows(tensor, view));
    take_view(index, borrow(copies_[index]));
  }

  void take_device(std::size_t index, DLDevice device) {
    if (!first_tensor_) {
      first_tensor_ = index;
      device_ = device;
    } else if (device.device_type != device_.device_type || device.device_id != device_.device_id) {
      detail::reject("{}: {} is on {}, {} is on {}", name(), operation_.operand(index).name,
                     describe(device), operation_.operand(*first_tensor_).name, describe(device_));
    }
  }

  [[noreturn]] void refuse_device() const {
    detail::reject(
        "{}: {} is on {}; it must be on a CUDA device{}", name(),
        operation_.operand(first_tensor_.value()).name, describe(device_),
        device_.device_type == kDLCPU ? ", or else call rowjit.torch.use_reference(True)" : "");
  }

  void take_view(std::size_t index, const DLTensor& tensor) {
    const std::optional<DType> dtype = dtype_of(tensor);
    const bool is_usual = dtype && *dtype <= DType::i64;
    if (!is_usual && std::ranges::count(operation_.operand(index).dtypes, dtype) == 0) {
      operands_.refuse_dtype(index, operands_[index].attr("dtype"));
    }
    const std::span<const std::int64_t> shape = shape_of(tensor);
    const std::span strides(tensor.strides, tensor.strides != nullptr ? shape.size() : 0);
    given_.set(index, *std::construct_at(&slots_[index].view,
                                         static_cast<std::byte*>(tensor.data) + tensor.byte_offset,
                                         dtype.value(), Dims(shape), Dims(strides)));
  }

  // It is checked here, before it sizes a tensor.
  std::int64_t winners() const {
    const auto index = operation_.compiled_number;
    if (!index) return 0;
    return bind_number(operation_.operation, operation_.operand(*index), given_[*index]).integer;
  }

  nb::object make_scratch(OperandSet made) {
    const auto is_present = [&](std::size_t index) { return made.has(index) || inputs_[index]; };
    const Dims& shape = slots_[0].view.shape;
    bool may_use = !shape.empty() && shape[shape.size() - 1] >= detail::least_huge_cols;
    for (const std::size_t index : operation_.mixing_rows) may_use |= is_present(index);
    const std::size_t bytes = may_use ? detail::scratch_bytes(operation_.operation, given_) : 0;
    if (bytes == 0) return {};
    nb::object scratch =
        allocate(device_, std::array{static_cast<std::int64_t>(bytes)}, Torch::instance().byte);
    given_.set_scratch({borrow(scratch).data, bytes});
    return scratch;
  }

  const std::string& name() const { return operation_.operation.name; }

  Operands& operands_;
  const NativeOperation& operation_ = operands_.operation();
  detail::Signature inputs_;
  OperandSet filled_;  // the outputs that the caller brought
  detail::Given given_;
  std::array<Slot, detail::max_operands> slots_;
  OperandSet strided_;
  Objects copies_;
  std::optional<std::size_t> first_tensor_;
  DLDevice device_{kDLCPU, 0};
};

std::optional<DLTensor> usable_view(nb::handle tensor) {
  const std::optional<DLTensor> view = plain_view(tensor);
  return view && std::cmp_less_equal(view->ndim, Dims::max_rank) ? view : std::nullopt;
}

OperandSet wanted_gradients(const Operands& operands) {
  const Torch& torch = Torch::instance();
  OperandSet wanted;
  if (!is_true(quick_call(torch.is_grad_enabled))) return wanted;
  const OperandSet tables = operands.operation().written_tables & operands.results();
  for (const std::size_t index : operands.tensor_inputs() | tables) {
    if (nb::getattr(operands[index], torch.requires_grad_name).is(Py_True)) wanted.add(index);
  }
  return wanted;
}

// Autograd lets a function with several results change no view in place. So the function gives an
// alias of each table, and `copy_` hands its history over; between aliases that moves no data.
nb::object record_with_tables(std::unique_ptr<Record> record, Operands& operands) {
  const OperandSet tables = operands.operation().written_tables;
  Operands aliased = operands;
  for (const std::size_t table : tables) aliased.put(table, operands[table].attr("detach")());
  const nb::object results = Record::apply(std::move(record), aliased);
  std::size_t position = 0;
  for (const std::size_t output : operands.results()) {
    nb::object result = results[position++];
    if (tables.has(output)) {
      // Until it is asked for this, a view passes for a leaf though its base has just got a
      // history.
      nb::getattr(operands[output], "grad_fn");
      result = operands[output].attr("copy_")(result);
    }
    operands.put(output, std::move(result));
  }
  return operands.tuple_of(operands.results());
}

nb::object attempt(const NativeOperation& operation, const nb::dict& by_name, bool records,
                   bool donates, std::optional<std::int64_t> cols) {
  Operands operands(operation);
  if (is_watched() || !operands.take(by_name)) return nb::none();
  Call call(operands);
  if (!call.read(usable_view) || !call.has_rows(cols)) return nb::none();

  const OperandSet wanted = records ? wanted_gradients(operands) : OperandSet();
  if (wanted.empty()) {
    call.run(operands.results());
    return operands.tuple_of(operands.results());
  }
  // Autograd follows a write only to the tables of a formula.
  const bool is_formula = operation.operation.formula != nullptr;
  if (call.filled() != (is_formula ? operation.written_tables : OperandSet())) return nb::none();
  auto record = std::make_unique<Record>(operands, call.inputs(), wanted, donates);
  if (call.strided().has(0)) record->note_layout(operands);
  call.run(record->outputs());
  if (!call.filled().empty()) return record_with_tables(std::move(record), operands);
  return Record::apply(std::move(record), operands);
}

}  // namespace

nb::object try_call(const NativeOperation& operation, const nb::dict& by_name, bool records,
                    bool donates) {
  return attempt(operation, by_name, records, donates, std::nullopt);
}

nb::object try_call_over(const NativeOperation& operation, const nb::dict& by_name,
                         nb::handle row_shape) {
  PyObject* sizes = row_shape.ptr();
  std::int64_t cols = 0;
  const bool is_one_axis = (PyTuple_Check(sizes) || PyList_Check(sizes)) &&
                           nb::len(row_shape) == 1 &&
                           nb::try_cast(nb::object(row_shape[0]), cols, false);
  return is_one_axis ? attempt(operation, by_name, true, false, cols) : nb::none();
}

bool try_unrecorded(Operands& operands) {
  Call call(operands);
  if (is_watched() || !call.read(plain_view)) return false;
  call.run(operands.results());
  return true;
}

nb::object run(const NativeOperation& operation, const nb::dict& by_name, bool keeps) {
  Operands operands(operation, by_name);
  Call call(operands);
  if (!call.read(borrow)) {
    throw nb::type_error((operation.operation.name + ": a number is symbolic").c_str());
  }
  const OperandSet kept = keeps ? kept_outputs(operands, call.inputs()) : OperandSet();
  call.run(operands.results() | kept);
  return operands.tuple_of(operands.results()) + operands.tuple_of(kept);
}

}  // namespace rowjit::python
