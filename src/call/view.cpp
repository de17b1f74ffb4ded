#include "rowjit/view.hpp"

#include <algorithm>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit {
namespace {

struct DTypeInfo {
  std::string_view name;
  std::size_t size;
  std::array<std::string_view, 3> aliases;
};

constexpr std::array<DTypeInfo, 10> dtypes{{
    {"f32", 4, {"float32", "fp32", "float"}},
    {"f16", 2, {"float16", "fp16", "half"}},
    {"bf16", 2, {"bfloat16"}},
    {"i32", 4, {"int32"}},
    {"i64", 8, {"int64", "long"}},
    {"e4m3", 1, {"float8_e4m3fn", "fp8_e4m3", "f8e4m3"}},
    {"e5m2", 1, {"float8_e5m2", "fp8_e5m2", "f8e5m2"}},
    {"i8", 1, {"int8"}},
    {"bool", 1, {"boolean"}},
    {"u8", 1, {"uint8"}},
}};

const DTypeInfo& dtype_info(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= dtypes.size()) detail::reject("{} is not the number of a dtype", index);
  return dtypes[index];
}

}  // namespace

std::size_t size_of(DType dtype) { return dtype_info(dtype).size; }

std::string_view name_of(DType dtype) { return dtype_info(dtype).name; }

DType parse_dtype(std::string_view name) {
  const std::string lower = detail::lowercase(name);
  for (std::size_t i = 0; i < dtypes.size() && !lower.empty(); ++i) {
    if (dtypes[i].name == lower || std::ranges::count(dtypes[i].aliases, lower) != 0) {
      return static_cast<DType>(i);
    }
  }
  if (lower == "f64" || lower == "fp64" || lower == "float64" || lower == "double") {
    detail::reject("kernels do not take {}; they take f32, f16 and bf16", lower);
  }
  detail::reject("{}", detail::unknown_name("dtype", name, detail::names_in(dtypes)));
}

void Dims::reject_rank(std::size_t rank) {
  detail::reject("a view has {} axes; the limit is {}", rank, max_rank);
}

}  // namespace rowjit
