#include "bindings/c/arguments.hpp"

#include <new>

#include "bindings/c/status.hpp"

namespace rowjit::detail {
namespace {

constexpr DType dtype_numbered(std::int32_t number) {
  return static_cast<DType>(number - ROWJIT_F32);
}

static_assert(
    dtype_numbered(ROWJIT_F32) == DType::f32 && dtype_numbered(ROWJIT_F16) == DType::f16 &&
    dtype_numbered(ROWJIT_BF16) == DType::bf16 && dtype_numbered(ROWJIT_I32) == DType::i32 &&
    dtype_numbered(ROWJIT_I64) == DType::i64 && dtype_numbered(ROWJIT_E4M3) == DType::e4m3 &&
    dtype_numbered(ROWJIT_E5M2) == DType::e5m2 && dtype_numbered(ROWJIT_I8) == DType::i8 &&
    dtype_numbered(ROWJIT_BOOL) == DType::boolean && dtype_numbered(ROWJIT_U8) == DType::u8);

View view_of(const rowjit_argument& tensor) {
  if (tensor.dtype < ROWJIT_F32 || tensor.dtype > ROWJIT_U8) {
    reject("{} has dtype {}; it must be one of ROWJIT_F32 to ROWJIT_U8", tensor.name, tensor.dtype);
  }
  if (tensor.rank > Dims::max_rank) {
    reject("{} has rank {}; the limit is {}", tensor.name, tensor.rank, Dims::max_rank);
  }
  if (tensor.shape == nullptr && tensor.rank > 0) {
    reject("{} has rank {}, but its shape is a null pointer", tensor.name, tensor.rank);
  }
  return {tensor.data, dtype_numbered(tensor.dtype), std::span(tensor.shape, tensor.rank),
          std::span(tensor.strides, tensor.strides != nullptr ? tensor.rank : 0)};
}

Argument converted(const rowjit_argument& argument) {
  switch (argument.kind) {
    case ROWJIT_TENSOR: return {argument.name, view_of(argument)};
    case ROWJIT_REAL: return {argument.name, argument.real};
    case ROWJIT_INTEGER: return {argument.name, argument.integer};
    case ROWJIT_SCRATCH: return {argument.name, Scratch{argument.data, argument.bytes}};
    default:
      reject(
          "{} has kind {}; it must be ROWJIT_TENSOR, ROWJIT_REAL, ROWJIT_INTEGER or ROWJIT_SCRATCH",
          argument.name, argument.kind);
  }
}

}  // namespace

ConvertedArguments::ConvertedArguments(const rowjit_argument* arguments, std::size_t count)
    : count_(count) {
  if (count > capacity) reject("a call has {} arguments; the limit is {}", count, capacity);
  if (count > 0) not_null(arguments, "arguments");
  for (std::size_t i = 0; i < count; ++i) {
    if (arguments[i].name == nullptr) reject("the name of argument {} is a null pointer", i);
    new (&arguments_[i]) Argument(converted(arguments[i]));
  }
}

}  // namespace rowjit::detail
