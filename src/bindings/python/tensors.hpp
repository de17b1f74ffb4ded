// Reads and makes PyTorch's tensors.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "pytorch.hpp"

namespace rowjit::python {

// Valid as long as the tensor lives and is not changed.
DLTensor borrow(nb::handle tensor);

// None if rowjit has no such dtype.
std::optional<DType> dtype_of(const DLTensor& tensor);

inline std::span<const std::int64_t> shape_of(const DLTensor& tensor) {
  return {tensor.shape, static_cast<std::size_t>(tensor.ndim)};
}

std::string describe(DLDevice device);

// A contiguous tensor on the CPU or on the current GPU.
nb::object allocate(DLDevice device, std::span<const std::int64_t> shape, nb::handle dtype);

// The same, but contiguous only once its last axis is moved before so many others.
nb::object allocate(DLDevice device, std::span<const std::int64_t> shape, nb::handle dtype,
                    std::size_t inner_axes);

// For any tensor, with data or without: how many axes would lay out another as it lies.
std::size_t inner_axes_of(nb::handle tensor);

// Whether neighbouring rows are neighbours in memory, along any axis.
bool has_dense_columns(const DLTensor& tensor);

// Whether the last axis has stride 1, or no use for one.
bool has_dense_rows(const DLTensor& tensor);

// A copy that has. Autograd does not follow it.
nb::object with_dense_rows(nb::handle tensor, const DLTensor& view);

// Makes a GPU the current one for a while, since the default stream does not say which is meant.
class OnDevice {
 public:
  explicit OnDevice(DLDevice device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  nb::object restore_;
  nb::object previous_;
};

}  // namespace rowjit::python
