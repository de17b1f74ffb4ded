// rowjit._native. _native.pyi describes it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "autograd.hpp"
#include "call.hpp"
#include "launch.hpp"
#include "outputs.hpp"
#include "plain.hpp"
#include "rowjit/rowjit.hpp"
#include "xla_module.hpp"

namespace rowjit::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const bool is_misuse = error.kind() == ErrorKind::invalid_argument;
    PyErr_SetString(is_misuse ? PyExc_ValueError : PyExc_RuntimeError, error.what());
  }
}

// Text and paths cross as bytes, because neither a comment nor a file's name has to be UTF-8.
std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// In the order of the package's Operand.
nb::list operands_of(const NativeOperation& operation) {
  nb::list operands;
  for (std::size_t i = 0; i < operation.names.size(); ++i) {
    const Operand& operand = operation.operand(i);
    const char* kind = operation.written_tables.has(i) ? "Table"
                       : operation.outputs.has(i)      ? "output"
                       : operand.is_number() ? operand.dtype == DType::f32 ? "float" : "SymInt"
                       : operand.extent == Extent::per_row    ? "PerRow"
                       : operand.extent == Extent::per_column ? "PerColumn"
                                                              : "Tensor";
    // Named axes leave no place for one more, and need not be the first operand's.
    const bool mixes_rows = operation.mixing_rows.has(i) || detail::names_axes(operand);
    operands.append(
        nb::make_tuple(operation.names[i], kind, operation.required.has(i), mixes_rows));
  }
  return operands;
}

void warm_up(const nb::bytes& manifest) {
  const std::filesystem::path file(view_of(manifest));
  const Runtime& runtime = current_runtime();
  const nb::gil_scoped_release released;
  runtime.warm_up(file);
}

void define_operations(nb::module_& module) {
  module.def("built_in_operations", [] {
    std::vector<std::string> names;
    for (const OperationInfo& info : operations()) names.push_back(info.name);
    return names;
  });
  nb::class_<NativeOperation>(module, "Operation")
      .def_static("with_id", NativeOperation::with_id, nb::rv_policy::reference)
      .def_prop_ro("name", [](const NativeOperation& self) { return self.operation.name; })
      .def_prop_ro("backward", [](const NativeOperation& self) { return self.operation.backward; })
      .def_rw("apply", &NativeOperation::apply)
      .def_rw("dispatch_call", &NativeOperation::dispatch_call)
      .def("operands", operands_of)
      .def("try_call", try_call)
      .def("try_call_over", try_call_over)
      .def("run", run)
      .def("describe_outputs", describe_outputs)
      .def("save", Record::save);
  // nanobind's handling of any number of arguments shows in the time of a recorded call.
  static PyMethodDef forward{
      "forward", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(Record::forward)),
      METH_FASTCALL, nullptr};
  module.attr("forward") = nb::steal(PyCFunction_New(&forward, nullptr));
  module.def("backward", Record::backward);
}

void define_formulas(const nb::module_& module) {
  nb::class_<Formula>(module, "Formula")
      .def_static("parse", [](const nb::bytes& text,
                              std::string_view name) { return Formula(view_of(text), name); })
      .def_static("load", [](const nb::bytes& file) { return Formula::load(view_of(file)); })
      .def("op", &Formula::op)
      .def("text",
           [](const Formula& self) { return nb::bytes(self.text().data(), self.text().size()); });
}

}  // namespace
}  // namespace rowjit::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro declares the parameter.
NB_MODULE(_native, module) {
  using namespace rowjit::python;
  // PyTorch keeps its operators, and so the objects that they call, past Python's end.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  module.def("is_plain_call", is_plain_call);
  module.def("use_reference", use_reference);
  module.def("use_dependent_launch", use_dependent_launch);
  module.def("use_batch_invariant", use_batch_invariant);
  module.def("use_width_ranges", use_width_ranges, nb::arg().none());
  module.def("counters", counters);
  module.def("warm_up", warm_up);
  module.def("version", rowjit::version);
  define_operations(module);
  define_formulas(module);
  xla::define(module);
}
