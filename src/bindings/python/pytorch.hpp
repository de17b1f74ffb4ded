// What the module uses of PyTorch. It links to none of it: functions are called through Python, and
// tensors are read through DLPack's exchange table, which runs no Python code.
#pragma once

#include <dlpack.h>
#include <nanobind/nanobind.h>

#include <array>
#include <optional>

#include "rowjit/view.hpp"

namespace rowjit::python {

namespace nb = nanobind;

// Looked up at the first call.
struct Torch {
  static const Torch& instance();

  using Object = nb::object;

  static Object interned(const char* text) { return nb::steal(PyUnicode_InternFromString(text)); }

  Object module = nb::module_::import_("torch");
  Object native = module.attr("_C");
  Object tensor_type = module.attr("Tensor");
  Object parameter_type = module.attr("nn").attr("Parameter");
  Object dtype_type = module.attr("dtype");
  Object symbols = nb::make_tuple(module.attr("SymInt"), module.attr("SymFloat"));
  Object byte = module.attr("uint8");
  Object is_grad_enabled = module.attr("is_grad_enabled");
  Object is_neg = tensor_type.attr("is_neg");
  Object increment_version = native.attr("_increment_version");

  // In the order of DType.
  std::array<Object, 10> dtypes{module.attr("float32"),     module.attr("float16"),
                                module.attr("bfloat16"),    module.attr("int32"),
                                module.attr("int64"),       module.attr("float8_e4m3fn"),
                                module.attr("float8_e5m2"), module.attr("int8"),
                                module.attr("bool"),        byte};

  // Inductor's own. They skip the dispatcher and the parsing of arguments, which are half the cost
  // of torch.empty. DLPack can allocate too, but its tensors cannot be resized.
  Object empty_on_gpu = native.attr("_dynamo").attr("guards").attr("_empty_strided_cuda");
  Object empty_on_cpu = native.attr("_dynamo").attr("guards").attr("_empty_strided_cpu");

  // Each is true while something in PyTorch watches calls.
  std::array<Object, 4> watchers{
      native.attr("_len_torch_dispatch_stack"), native.attr("_is_torch_function_mode_enabled"),
      native.attr("_is_tracing"), native.attr("_are_functorch_transforms_active")};
  Object forward_ad = nb::module_::import_("torch.autograd.forward_ad");

  Object requires_grad_name = interned("requires_grad");
  Object shape_name = interned("shape");
  Object dtype_name = interned("dtype");
  Object level_name = interned("_current_level");
  const DLPackExchangeAPI* exchange = find_exchange();

  nb::handle dtype_for(DType dtype) const { return dtypes.at(static_cast<std::size_t>(dtype)); }

  // None if rowjit has no such dtype.
  std::optional<DType> dtype_from(nb::handle dtype) const;

  bool is_tensor(nb::handle object) const {
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(tensor_type.ptr())) !=
           0;
  }

 private:
  const DLPackExchangeAPI* find_exchange() const;
};

// Quicker than nanobind's call, which shows in the time of a launch.
template <class... Arguments>
nb::object quick_call(nb::handle function, const Arguments&... arguments) {
  const std::array<PyObject*, sizeof...(Arguments)> pointers{arguments.ptr()...};
  PyObject* result = PyObject_Vectorcall(function.ptr(), pointers.data(), pointers.size(), nullptr);
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// It has no items yet, and must get all before Python sees it.
inline nb::tuple blank_tuple(std::size_t size) {
  PyObject* tuple = PyTuple_New(static_cast<Py_ssize_t>(size));
  if (tuple == nullptr) throw nb::python_error();
  return nb::steal<nb::tuple>(tuple);
}

inline bool is_true(const nb::object& value) { return PyObject_IsTrue(value.ptr()) != 0; }

}  // namespace rowjit::python
