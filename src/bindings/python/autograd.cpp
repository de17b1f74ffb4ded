#include "autograd.hpp"

#include <algorithm>
#include <array>

#include "call.hpp"
#include "outputs.hpp"
#include "tensors.hpp"

namespace rowjit::python {
namespace {

// The attributes of autograd's context.
struct ContextNames {
  static const ContextNames& instance() {
    static const auto* const names = new ContextNames;
    return *names;
  }

  nb::object record = Torch::interned("record");
  nb::object to_save = Torch::interned("to_save");
  nb::object saved_tensors = Torch::interned("saved_tensors");
  nb::object materialize_grads = Torch::interned("materialize_grads");
};

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  PyErr_SetString(PyExc_NotImplementedError,
                  formatted(format, std::forward<Args>(args)...).c_str());
  throw nb::python_error();
}

// A capsule is quicker to make than an instance of a class, and nothing but autograd sees it.
nb::capsule wrapped(std::unique_ptr<Record> record) {
  return {record.release(), [](void* owned) noexcept { delete static_cast<Record*>(owned); }};
}

Record& record_in(nb::handle capsule) {
  return *static_cast<Record*>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
}

bool is_kernel_float(DType dtype) { return dtype <= DType::bf16; }

// Where hooks keep the saved tensors, autograd would not notice that one was overwritten.
bool can_be_overwritten(nb::handle tensor) {
  const nb::object hooks =
      Torch::instance().native.attr("_autograd").attr("_top_saved_tensors_default_hooks")(true);
  return hooks.is_none() && is_true(tensor.attr("is_contiguous")());
}

}  // namespace

Record::Record(const Operands& operands, const detail::Signature& inputs, OperandSet wanted,
               bool donates)
    : operation_(&operands.operation()),
      inputs_(inputs),
      results_(operands.results()),
      wanted_(wanted),
      donates_(donates),
      wiring_(operation_->wire({operation_->operation, inputs, results_, wanted})),
      saved_(wiring_.kept - operation_->numbers) {
  if (!(wanted & operation_->tables).empty()) require_no_table_is_wanted();
  if (operation_->backward == nullptr) return;
  for (const std::size_t number : wiring_.kept & operation_->numbers) {
    notes_.put(number, nb::borrow(operands[number]));
  }
  bool needs_matrix = operation_->backward->operands.front().role == Role::output;
  for (const std::size_t input : wanted) {
    const Operand& operand = operation_->operand(input);
    const bool is_named = detail::names_axes(operand);
    if (!operand.may_be_shared && (is_named || operand.extent == Extent::matrix)) continue;
    notes_.put(input, nb::getattr(operands[input], Torch::instance().shape_name));
    needs_matrix |= !is_named && operand.extent != Extent::per_column;
  }
  if (needs_matrix) notes_.put(0, matrix_shape(operands));
}

void Record::note_layout(const Operands& operands) {
  // Other kernels would write such a gradient by way of a copy.
  const bool is_plain = !operation_->compiled_number && !detail::names_axes(operation_->operand(0));
  if (wanted_.has(0) && is_plain) inner_axes_ = inner_axes_of(operands[0]);
}

void Record::require_no_table_is_wanted() const {
  const detail::Operation& forward = operation_->operation;
  const auto has_gradient = [&](const Operand& operand) {
    return operand.role == Role::output && forward.gradients.contains(operand.name);
  };
  for (const std::size_t index : wanted_) {
    const Operand& table = operation_->operand(index);
    if (!detail::is_table(table)) continue;
    if (table.role == Role::output) {
      refuse(
          "{0}: {1} requires a gradient, but what a table held before it is written gets none; "
          "pass {1}.detach(), or call under torch.no_grad()",
          forward.name, table.name);
    }
    if (std::ranges::any_of(forward.operands, has_gradient)) {
      refuse(
          "{0}: {1} requires a gradient, but a table that is read by index gets none; "
          "pass {1}.detach(), or index it in PyTorch",
          forward.name, table.name);
    }
  }
}

nb::object Record::apply(std::unique_ptr<Record> record, const Operands& operands) {
  // A statistic that no one else can reach needs no version check, and is too small to be worth a
  // checkpoint's while. Saving it would cost as much as making it.
  const NativeOperation& operation = operands.operation();
  OperandSet statistics;
  for (const std::size_t output : record->outputs() - record->results_) {
    if (detail::varies_by_column(operation.operand(output).extent)) continue;
    record->notes_.put(output, nb::borrow(operands[output]));
    statistics.add(output);
  }
  record->saved_ = record->saved_ - statistics;
  record->results_tuple_ = operands.tuple_of(record->results_);
  record->saved_tuple_ = operands.tuple_of(record->saved_);
  std::array<PyObject*, detail::max_operands + 1> arguments;
  std::size_t count = 0;
  for (const std::size_t input : record->wanted_) arguments[count++] = operands[input].ptr();
  const nb::capsule capsule = wrapped(std::move(record));
  arguments[count++] = capsule.ptr();
  const nb::handle function = operation.apply;
  PyObject* results = PyObject_Vectorcall(function.ptr(), arguments.data(), count, nullptr);
  if (results == nullptr) throw nb::python_error();
  return nb::steal(results);
}

PyObject* Record::forward(PyObject* /*module*/, PyObject* const* arguments,
                          Py_ssize_t count) noexcept {
  PyObject* capsule = arguments[count - 1];
  Record& record = record_in(capsule);
  return record.attach(arguments[0], capsule) ? record.results_tuple_.release().ptr() : nullptr;
}

void Record::save(const NativeOperation& operation, nb::handle context, const nb::dict& by_name,
                  const nb::list& wanted, const nb::list& outputs) {
  Operands operands(operation, by_name);
  const detail::Signature inputs = operands.signature();
  OperandSet wanted_inputs;
  for (const nb::handle name : wanted) wanted_inputs.add(operation.index_of(name).value());
  auto record = std::make_unique<Record>(operands, inputs, wanted_inputs, false);
  record->note_layout(operands);

  std::size_t position = 0;
  for (const OperandSet group : {operands.results(), kept_outputs(operands, inputs)}) {
    for (const std::size_t output : group) operands.put(output, outputs[position++]);
  }
  record->saved_tuple_ = operands.tuple_of(record->saved_);
  const nb::capsule capsule = wrapped(std::move(record));
  if (!record_in(capsule).attach(context, capsule)) throw nb::python_error();
}

// A record that held a tensor of its own node would keep that alive for ever.
bool Record::attach(nb::handle context, nb::handle capsule) noexcept {
  const ContextNames& names = ContextNames::instance();
  const auto set = [&](nb::handle name, nb::handle value) {
    return PyObject_SetAttr(context.ptr(), name.ptr(), value.ptr()) == 0;
  };
  return set(names.record, capsule) && set(names.to_save, std::exchange(saved_tuple_, {})) &&
         set(names.materialize_grads, Py_False);
}

nb::tuple Record::backward(nb::handle context, const nb::args& upstream) {
  const nb::object capsule = nb::getattr(context, ContextNames::instance().record);
  const Record& record = record_in(capsule);
  if (is_true(quick_call(Torch::instance().is_grad_enabled))) {
    refuse("{}: rowjit does not support double backward (create_graph=True)",
           record.operation_->operation.name);
  }
  Objects of_outputs;
  OperandSet seeded;
  std::size_t position = 0;
  for (const std::size_t output : record.results_) {
    of_outputs.put(output, nb::borrow(upstream[position++]));
    if (!of_outputs[output].is_none()) seeded.add(output);
  }
  const Objects found =
      seeded.empty() ? Objects() : record.differentiate(context, of_outputs, seeded);
  nb::list gradients;
  for (const std::size_t input : record.wanted_) {
    gradients.append(found[input].is_valid() ? found[input] : nb::handle(Py_None));
  }
  gradients.append(nb::none());
  return nb::tuple(gradients);
}

Objects Record::differentiate(nb::handle context, const Objects& upstream,
                              OperandSet seeded) const {
  const detail::Operation& forward = operation_->operation;
  if (operation_->backward == nullptr) {
    refuse("{} has no backward: {}", forward.name, forward.lack_of_backward);
  }
  Objects gradients;
  if (const auto sum = operation_->sum; sum && seeded.size() == 1 && seeded.has(*sum)) {
    for (const std::size_t term : operation_->terms)
      gradients.put(term, nb::borrow(upstream[*sum]));
    return gradients;
  }

  const NativeOperation& backward = *operation_->native_backward;
  Operands operands(backward);
  const auto pass = [&](std::optional<std::uint8_t> operand, nb::object value) {
    operands.give(operand.value(), std::move(value));
  };
  const nb::object tensors = nb::getattr(context, ContextNames::instance().saved_tensors);
  std::size_t position = 0;
  for (const std::size_t kept : wiring_.kept) {
    pass(wiring_.values[kept],
         saved_.has(kept) ? nb::object(tensors[position++]) : nb::borrow(notes_[kept]));
  }
  for (const std::size_t output : seeded) {
    if (!wiring_.gradients[output]) {
      refuse("{}: no gradient passes through {} in this call", forward.name,
             forward.operands[output].name);
    }
    pass(wiring_.gradients[output], nb::borrow(upstream[output]));
  }
  for (const std::size_t input : operation_->tensor_inputs) {
    const auto gradient = wiring_.gradients[input];
    if (!gradient && wanted_.has(input)) {
      refuse("{}: an input needs a gradient, and has none: {}", forward.name,
             forward.operands[input].name);
    }
    if (!gradient || !(wanted_.has(input) || backward.required.has(*gradient))) continue;
    pass(gradient, request_for(input));
  }

  call_backward(operands);
  for (const std::size_t input : wanted_) {
    gradients.put(input, nb::borrow(operands[wiring_.gradients[input].value()]));
  }
  return gradients;
}

void Record::call_backward(Operands& operands) const {
  if (donates_ && wanted_.has(0) && saved_.has(0)) {
    const nb::handle first = operands[wiring_.values[0].value()];
    Operands in_place = operands;
    in_place.put(wiring_.gradients[0].value(), first.attr("detach")());
    if (can_be_overwritten(first) && try_unrecorded(in_place)) {
      for (const std::size_t output : operands.results())
        operands.put(output, nb::borrow(in_place[output]));
      return;
    }
  }
  if (try_unrecorded(operands)) return;
  const nb::object results = operands.operation().dispatch_call(operands.by_name());
  std::size_t position = 0;
  for (const std::size_t output : operands.results()) operands.put(output, results[position++]);
}

// Autograd sums a gradient to its input's shape and then rounds it, so until then it is in float32.
nb::object Record::request_for(std::size_t input) const {
  const Torch& torch = Torch::instance();
  const DType own = inputs_[input].value();
  const nb::handle dtype = torch.dtype_for(is_kernel_float(own) ? own : DType::f32);
  if (input == 0 && inner_axes_ > 0) return nb::make_tuple(dtype, nb::none(), inner_axes_);
  if (!notes_[input].is_valid()) return nb::borrow(dtype);
  const nb::handle wide = torch.dtype_for(DType::f32);
  const Operand& operand = operation_->operand(input);
  // It has the shape that is declared, unless it is a single element.
  if (detail::names_axes(operand)) return nb::borrow(nb::len(notes_[input]) == 0 ? wide : dtype);
  const nb::tuple shape =
      operand.extent == Extent::per_column ? per_column_shape(input) : unshared_shape(input);
  return nb::make_tuple(shape.equal(notes_[input]) ? dtype : wide, shape);
}

nb::tuple Record::unshared_shape(std::size_t input) const {
  std::vector<AnySize> shape = detail::shape_of<AnySize>(operation_->operand(input).extent,
                                                         sizes_in<AnySize>(notes_[0]), {});
  // A per-row input may have a last axis of size 1.
  if (nb::len(notes_[input]) > shape.size()) shape.emplace_back(1);
  return tuple_of(shape);
}

// A kernel sums all of these over the same axes, so each keeps those that any of them has.
nb::tuple Record::per_column_shape(std::size_t input) const {
  const nb::int_ one(1);
  nb::tuple shape(notes_[input]);
  for (const std::size_t other : wanted_) {
    if (other == input || operation_->operand(other).extent != Extent::per_column) continue;
    for (std::size_t from_end = 2; from_end <= nb::len(notes_[other]); ++from_end) {
      const nb::object size = notes_[other][nb::len(notes_[other]) - from_end];
      if (size.equal(one)) continue;
      std::vector<AnySize> sizes = sizes_in<AnySize>(shape);
      if (sizes.size() < from_end) sizes.insert(sizes.begin(), from_end - sizes.size(), AnySize(1));
      sizes[sizes.size() - from_end] = AnySize(size);
      shape = tuple_of(sizes);
    }
  }
  return shape;
}

}  // namespace rowjit::python
