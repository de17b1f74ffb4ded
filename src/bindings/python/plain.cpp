#include "plain.hpp"

#include <algorithm>
#include <span>

namespace rowjit::python {
namespace {

// A tensor whose storage was freed, as FSDP does it, has its offset for an address. No GPU's memory
// lies that low, so only these few are worth the question.
bool lacks_memory(nb::handle tensor, const DLTensor& view) {
  constexpr std::uintptr_t largest_offset = std::uintptr_t{1} << 33;
  if (reinterpret_cast<std::uintptr_t>(view.data) > largest_offset) return false;
  if (std::ranges::count(std::span(view.shape, view.ndim), 0) != 0) return false;
  return view.data == nullptr ||
         nb::cast<std::size_t>(tensor.attr("untyped_storage")().attr("nbytes")()) == 0;
}

bool is_plain(nb::handle argument) {
  PyObject* object = argument.ptr();
  const bool is_list = PyList_Check(object);
  if (is_list || PyTuple_Check(object)) {
    const auto item = is_list ? PyList_GetItem : PyTuple_GetItem;
    for (Py_ssize_t index = 0; index < Py_SIZE(object); ++index) {
      if (!is_plain(item(object, index))) return false;
    }
    return true;
  }
  return !Torch::instance().is_tensor(argument) || plain_view(argument).has_value();
}

}  // namespace

bool is_watched() {
  const Torch& torch = Torch::instance();
  const auto is_active = [](const nb::object& ask) { return is_true(quick_call(ask)); };
  return std::ranges::any_of(torch.watchers, is_active) ||
         PyLong_AsLong(nb::getattr(torch.forward_ad, torch.level_name).ptr()) >= 0;
}

std::optional<DLTensor> plain_view(nb::handle tensor) {
  const Torch& torch = Torch::instance();
  const nb::handle type = tensor.type();
  if (!type.is(torch.tensor_type) && !type.is(torch.parameter_type)) return std::nullopt;
  if (is_true(quick_call(torch.is_neg, tensor))) return std::nullopt;
  DLTensor view;
  if (torch.exchange->dltensor_from_py_object_no_sync(tensor.ptr(), &view) != 0) {
    // It is meta, sparse or the like. The dispatcher knows what to do with that, or what to say.
    PyErr_Clear();
    return std::nullopt;
  }
  return lacks_memory(tensor, view) ? std::nullopt : std::optional(view);
}

bool is_plain_call(const nb::tuple& arguments) { return !is_watched() && is_plain(arguments); }

}  // namespace rowjit::python
