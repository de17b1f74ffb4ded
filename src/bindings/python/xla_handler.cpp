// This uses XLA's C interface, because the C++ one would double the module's time to compile.
#include "xla_handler.hpp"

#include <xla/ffi/api/c_api.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "ops/catalog/catalog.hpp"
#include "rowjit/error.hpp"
#include "rowjit/reference.hpp"
#include "support/errors.hpp"

namespace rowjit::python::xla {
namespace {

// XLA refuses a handler that is newer than itself, and this one uses nothing that came later.
constexpr int newest_minor_version = 3;

constexpr std::string_view number_prefix = "number.";

// XLA calls from threads of its own, which do not hold the GIL.
std::atomic<const Runtime*> cuda_runtime;
std::atomic<bool> may_interpret;

std::string_view text_in(const void* attribute) {
  const auto* span = static_cast<const XLA_FFI_ByteSpan*>(attribute);
  return {span->ptr, span->len};
}

DType element_type(const XLA_FFI_Buffer& buffer, std::string_view name) {
  constexpr std::pair<XLA_FFI_DataType, DType> known[] = {
      {XLA_FFI_DataType_F32, DType::f32},      {XLA_FFI_DataType_F16, DType::f16},
      {XLA_FFI_DataType_BF16, DType::bf16},    {XLA_FFI_DataType_S32, DType::i32},
      {XLA_FFI_DataType_S64, DType::i64},      {XLA_FFI_DataType_F8E4M3FN, DType::e4m3},
      {XLA_FFI_DataType_F8E5M2, DType::e5m2},  {XLA_FFI_DataType_S8, DType::i8},
      {XLA_FFI_DataType_PRED, DType::boolean}, {XLA_FFI_DataType_U8, DType::u8}};
  for (const auto& [theirs, ours] : known) {
    if (theirs == buffer.dtype) return ours;
  }
  detail::reject("{} has XLA's element type {}, which rowjit lacks", name,
                 static_cast<int>(buffer.dtype));
}

struct CustomCall {
  explicit CustomCall(const XLA_FFI_CallFrame& frame) {
    const XLA_FFI_Attrs& attributes = frame.attrs;
    arguments.reserve(attributes.size + frame.args.size + frame.rets.size);
    for (std::int64_t i = 0; i < attributes.size; ++i) {
      const std::string_view name = text_in(attributes.names[i]);
      const void* value = attributes.attrs[i];
      if (name == "op") {
        op = text_in(value);
      } else if (name == "inputs") {
        add_buffers(text_in(value), std::span(frame.args.args, frame.args.size));
      } else if (name == "outputs") {
        add_buffers(text_in(value), std::span(frame.rets.rets, frame.rets.size));
      } else if (name.starts_with(number_prefix)) {
        add_number(name.substr(number_prefix.size()), *static_cast<const XLA_FFI_Scalar*>(value));
      }
    }
  }

  void add_buffers(std::string_view names, std::span<void* const> buffers) {
    for (const void* each : buffers) {
      if (names.empty()) return;
      const std::string_view name = names.substr(0, names.find(' '));
      names.remove_prefix(std::min(name.size() + 1, names.size()));
      const auto& buffer = *static_cast<const XLA_FFI_Buffer*>(each);
      const Dims shape(std::span<const std::int64_t>(buffer.dims, buffer.rank));
      if (name == "scratch") {
        arguments.push_back({name, Scratch{buffer.data, static_cast<std::size_t>(shape[0])}});
      } else {
        arguments.push_back({name, View{buffer.data, element_type(buffer, name), shape}});
      }
    }
  }

  void add_number(std::string_view name, const XLA_FFI_Scalar& number) {
    if (number.dtype == XLA_FFI_DataType_F64) {
      arguments.push_back({name, *static_cast<const double*>(number.value)});
    } else if (number.dtype == XLA_FFI_DataType_S64) {
      arguments.push_back({name, *static_cast<const std::int64_t*>(number.value)});
    } else {
      detail::reject("the attribute for {} must be an f64 or an s64", name);
    }
  }

  std::string_view op;
  std::vector<Argument> arguments;
};

XLA_FFI_Error* run_on_stream(const XLA_FFI_CallFrame& frame) {
  XLA_FFI_Stream_Get_Args query{XLA_FFI_Stream_Get_Args_STRUCT_SIZE, nullptr, frame.ctx, nullptr};
  if (XLA_FFI_Error* error = frame.api->XLA_FFI_Stream_Get(&query)) return error;
  const CustomCall call(frame);
  cuda_runtime.load()->run(call.op, Arguments(call.arguments), static_cast<Stream>(query.stream));
  return nullptr;
}

XLA_FFI_Error* run_on_host(const XLA_FFI_CallFrame& frame) {
  const CustomCall call(frame);
  if (!may_interpret) {
    detail::reject(
        "{}: its arrays are on the CPU; they must be on a CUDA device, or else call "
        "rowjit.jax.use_reference(True)",
        detail::find_operation(call.op).name);
  }
  interpret(call.op, Arguments(call.arguments));
  return nullptr;
}

XLA_FFI_Error* error_for(const XLA_FFI_CallFrame& frame, const char* message, bool is_misuse) {
  XLA_FFI_Error_Create_Args error{
      XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, message,
      is_misuse ? XLA_FFI_Error_Code_INVALID_ARGUMENT : XLA_FFI_Error_Code_INTERNAL};
  return frame.api->XLA_FFI_Error_Create(&error);
}

template <XLA_FFI_Error* (*Run)(const XLA_FFI_CallFrame&)>
XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame) noexcept {
  if (auto* extension = frame->extension_start;
      extension != nullptr && extension->type == XLA_FFI_Extension_Metadata) {
    XLA_FFI_Metadata& about = *reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    about.api_version = {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, XLA_FFI_API_MAJOR,
                         std::min(XLA_FFI_API_MINOR, newest_minor_version)};
    about.traits = 0;
    return nullptr;
  }
  try {
    return Run(*frame);
  } catch (const Error& error) {
    return error_for(*frame, error.what(), error.kind() == ErrorKind::invalid_argument);
  } catch (const std::exception& error) {
    return error_for(*frame, error.what(), false);
  }
}

}  // namespace

void* cuda_handler(const Runtime& runtime) {
  cuda_runtime = &runtime;
  return reinterpret_cast<void*>(&handle<run_on_stream>);
}

void* cpu_handler() { return reinterpret_cast<void*>(&handle<run_on_host>); }

void allow_interpreter(bool enabled) { may_interpret = enabled; }

}  // namespace rowjit::python::xla
