#include "tensors.hpp"

#include <algorithm>

namespace rowjit::python {
namespace {

struct ContiguousLayout {
  Dims shape;
  nb::object sizes;
  nb::object strides;
};

ContiguousLayout contiguous_layout(std::span<const std::int64_t> shape) {
  ContiguousLayout layout{shape, blank_tuple(shape.size()), blank_tuple(shape.size())};
  std::int64_t stride = 1;
  for (auto axis = std::ssize(shape); axis-- > 0;) {
    PyTuple_SetItem(layout.sizes.ptr(), axis, PyLong_FromLongLong(shape[axis]));
    PyTuple_SetItem(layout.strides.ptr(), axis, PyLong_FromLongLong(stride));
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return layout;
}

nb::object allocate_strided(DLDevice device, nb::handle sizes, nb::handle strides,
                            nb::handle dtype) {
  const Torch& torch = Torch::instance();
  const bool is_on_gpu = device.device_type == kDLCUDA;
  return quick_call(is_on_gpu ? torch.empty_on_gpu : torch.empty_on_cpu, sizes, strides, dtype);
}

bool has_several_gpus() {
  // Counted only once there is a tensor on a GPU, since until then the count may change.
  static int gpus = 0;
  if (gpus == 0) gpus = nb::cast<int>(Torch::instance().module.attr("cuda").attr("device_count")());
  return gpus > 1;
}

}  // namespace

DLTensor borrow(nb::handle tensor) {
  DLTensor view;
  if (Torch::instance().exchange->dltensor_from_py_object_no_sync(tensor.ptr(), &view) != 0) {
    throw nb::python_error();
  }
  return view;
}

std::optional<DType> dtype_of(const DLTensor& tensor) {
  const auto is = [&](int code, int bits) {
    return tensor.dtype.code == code && tensor.dtype.bits == bits;
  };
  if (is(kDLBfloat, 16)) return DType::bf16;
  if (is(kDLFloat, 32)) return DType::f32;
  if (is(kDLFloat, 16)) return DType::f16;
  if (is(kDLInt, 64)) return DType::i64;
  if (is(kDLInt, 32)) return DType::i32;
  if (is(kDLInt, 8)) return DType::i8;
  if (is(kDLUInt, 8)) return DType::u8;
  if (is(kDLFloat8_e4m3fn, 8)) return DType::e4m3;
  if (is(kDLFloat8_e5m2, 8)) return DType::e5m2;
  if (is(kDLBool, 8)) return DType::boolean;
  return std::nullopt;
}

std::string describe(DLDevice device) {
  if (device.device_type == kDLCPU) return "the CPU";
  if (device.device_type == kDLCUDA) return "cuda:" + std::to_string(device.device_id);
  return "a device of DLPack type " + std::to_string(device.device_type);
}

nb::object allocate(DLDevice device, std::span<const std::int64_t> shape, nb::handle dtype) {
  // A model repeats its shapes, and these take a tenth of a call to make. The GIL guards them.
  static auto& recent = *new std::array<ContiguousLayout, Dims::max_rank + 1>;
  ContiguousLayout& layout = recent.at(Dims(shape).size());
  if (!layout.sizes.is_valid() || !std::ranges::equal(layout.shape, shape)) {
    layout = contiguous_layout(shape);
  }
  return allocate_strided(device, nb::object(layout.sizes), nb::object(layout.strides), dtype);
}

nb::object allocate(DLDevice device, std::span<const std::int64_t> shape, nb::handle dtype,
                    std::size_t inner_axes) {
  if (inner_axes == 0 || inner_axes >= shape.size()) return allocate(device, shape, dtype);
  const nb::object sizes = blank_tuple(shape.size());
  const nb::object strides = blank_tuple(shape.size());
  std::int64_t stride = 1;
  const auto place = [&](std::size_t axis) {
    PyTuple_SetItem(sizes.ptr(), axis, PyLong_FromLongLong(shape[axis]));
    PyTuple_SetItem(strides.ptr(), axis, PyLong_FromLongLong(stride));
    stride *= std::max<std::int64_t>(shape[axis], 1);
  };
  const std::size_t last = shape.size() - 1;
  for (std::size_t axis = last; axis-- > 0;) {
    place(axis);
    if (axis == last - inner_axes) place(last);
  }
  return allocate_strided(device, sizes, strides, dtype);
}

std::size_t inner_axes_of(nb::handle tensor) {
  const nb::tuple strides(tensor.attr("stride")());
  if (strides.size() < 2) return 0;
  const nb::object between_columns = strides[strides.size() - 1];
  if (PyLong_Check(between_columns.ptr()) && nb::cast<std::int64_t>(between_columns) <= 1) return 0;
  const auto is_inner = [&](nb::handle stride) {
    const nb::object is_less =
        nb::steal(PyObject_RichCompare(stride.ptr(), between_columns.ptr(), Py_LT));
    if (!is_less.is_valid()) throw nb::python_error();
    if (PyBool_Check(is_less.ptr())) return is_less.is(Py_True);
    // A size may depend on data, and the layout is only a matter of speed.
    const nb::module_ shapes = nb::module_::import_("torch.fx.experimental.symbolic_shapes");
    return nb::cast<bool>(shapes.attr("guard_or_false")(is_less));
  };
  std::size_t count = 0;
  while (count + 1 < strides.size() && is_inner(strides[strides.size() - 2 - count])) ++count;
  return count;
}

bool has_dense_columns(const DLTensor& tensor) {
  for (int axis = 0; axis + 1 < tensor.ndim; ++axis) {
    if (tensor.strides[axis] == 1 && tensor.shape[axis] > 1) return true;
  }
  return false;
}

bool has_dense_rows(const DLTensor& tensor) {
  const int last = tensor.ndim - 1;
  return last < 0 || tensor.strides == nullptr || tensor.strides[last] == 1 ||
         tensor.shape[last] == 1;
}

nb::object with_dense_rows(nb::handle tensor, const DLTensor& view) {
  nb::object distinct = tensor.attr("detach")();
  // What is broadcast, as the gradient of a sum is, needs copying only once.
  for (int axis = 0; axis + 1 < view.ndim; ++axis) {
    if (view.strides[axis] == 0 && view.shape[axis] > 1) {
      distinct = distinct.attr("narrow")(axis, 0, 1);
    }
  }
  return distinct.attr("contiguous")().attr("expand_as")(tensor);
}

OnDevice::OnDevice(DLDevice device) {
  if (device.device_type != kDLCUDA || !has_several_gpus()) return;
  static const nb::handle exchange =
      nb::getattr(Torch::instance().native, "_cuda_exchangeDevice").release();
  previous_ = quick_call(exchange, nb::int_(device.device_id));
  if (nb::cast<int>(previous_) != device.device_id) {
    restore_ = Torch::instance().native.attr("_cuda_maybeExchangeDevice");
  }
}

OnDevice::~OnDevice() {
  if (!restore_.is_valid()) return;
  const nb::object result =
      nb::steal(PyObject_CallFunctionObjArgs(restore_.ptr(), previous_.ptr(), nullptr));
  if (!result.is_valid()) PyErr_WriteUnraisable(restore_.ptr());
}

}  // namespace rowjit::python
