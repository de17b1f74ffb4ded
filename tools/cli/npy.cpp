#include "cli/npy.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "cli/npy_header.hpp"
#include "cli/print.hpp"
#include "support/elements.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

using detail::reject;

static_assert(std::endian::native == std::endian::little, "as on every host that CUDA supports");

constexpr std::uint64_t max_file_bytes = std::uint64_t{1} << 40;

// An element type as a descr such as "<f4" names it.
class ElementType {
 public:
  explicit ElementType(std::string_view descr) : is_big_endian_(descr.starts_with('>')) {
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    constexpr std::array<std::string_view, 12> known{"f2", "f4", "f8", "V2", "i1", "i2",
                                                     "i4", "i8", "u1", "u2", "u4", "u8"};
    if (std::ranges::count(known, code) == 0) {
      reject("its dtype {} is not float16, float32, float64 or an integer", detail::quote(descr));
    }
    kind_ = code[0];
    size_ = code[1] - '0';
  }

  std::size_t size() const { return size_; }
  bool is_integer() const { return kind_ == 'i' || kind_ == 'u'; }

  DType dtype(std::optional<DType> wanted) const {
    if (is_integer()) {
      return wanted.value_or(size_ < 4 || (size_ == 4 && kind_ == 'i') ? DType::i32 : DType::i64);
    }
    if (wanted && detail::is_integer(*wanted)) reject("it holds floats, not {}", name_of(*wanted));
    // NumPy saves the bfloat16 of ml_dtypes and JAX as two raw bytes, which could be anything.
    if (kind_ == 'V' && wanted != DType::bf16) {
      reject("it holds raw 2-byte elements; if they are bfloat16, give --dtype bf16");
    }
    return wanted.value_or(size_ == 2 ? DType::f16 : DType::f32);
  }

  double real_at(const char* data) const {
    if (is_integer()) return static_cast<double>(integer_at(data));
    const std::uint64_t bits = bits_at(data);
    if (size_ == 8) return std::bit_cast<double>(bits);
    return detail::load_element(size_ == 4     ? DType::f32
                                : kind_ == 'V' ? DType::bf16
                                               : DType::f16,
                                &bits, 0);
  }

  std::int64_t integer_at(const char* data) const {
    const std::uint64_t bits = bits_at(data);
    if (kind_ == 'u') {
      if (!std::in_range<std::int64_t>(bits))
        reject("it holds {}, which is too large for i64", bits);
      return static_cast<std::int64_t>(bits);
    }
    const std::size_t unused = 64 - 8 * size_;
    return static_cast<std::int64_t>(bits << unused) >> unused;
  }

 private:
  std::uint64_t bits_at(const char* data) const {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < size_; ++i) {
      bits = bits << 8 | static_cast<unsigned char>(data[is_big_endian_ ? i : size_ - 1 - i]);
    }
    return bits;
  }

  bool is_big_endian_;
  char kind_;
  std::size_t size_;
};

// Where the element at `index` in Fortran order stands in C order.
std::int64_t c_index(std::int64_t index, const Shape& shape) {
  std::int64_t result = 0;
  for (const std::int64_t size : shape) {
    result = result * size + index % size;
    index /= size;
  }
  return result;
}

HostTensor decode(std::string_view bytes, std::optional<DType> wanted, std::int64_t& overflows) {
  const NpyHeader header = take_npy_header(bytes);
  const ElementType type(header.descr);
  const std::uint64_t needed = element_count(header.shape) * type.size();
  if (bytes.size() != needed) {
    reject("its shape {} takes {} bytes of data, but it has {}", detail::shape_text(header.shape),
           needed, bytes.size());
  }
  HostTensor tensor(type.dtype(wanted), header.shape);
  const std::size_t size = size_of(tensor.dtype);
  for (std::int64_t i = 0, count = tensor.size(); i < count; ++i) {
    const char* source = bytes.data() + i * type.size();
    const std::int64_t index = header.fortran_order ? c_index(i, header.shape) : i;
    if (detail::is_integer(tensor.dtype)) {
      const std::int64_t value = type.integer_at(source);
      if (size == 4 && !std::in_range<std::int32_t>(value))
        reject("it holds {}, which is too large for i32", value);
      std::copy_n(reinterpret_cast<const std::byte*>(&value), size, &tensor.bytes[index * size]);
    } else {
      const double value = type.real_at(source);
      tensor.set(index, value);
      if (std::isfinite(value) && std::isinf(tensor.at(index))) ++overflows;
    }
  }
  return tensor;
}

}  // namespace

HostTensor read_npy(const std::filesystem::path& file, std::optional<DType> wanted) {
  const std::string bytes = detail::read_file(file, max_file_bytes);
  try {
    std::int64_t overflows = 0;
    HostTensor tensor = decode(bytes, wanted, overflows);
    if (overflows > 0) {
      print(stderr, "rowjit: warning: {}: {} too large for {} became infinite\n", file.string(),
            detail::counted(overflows, "value"), name_of(tensor.dtype));
    }
    return tensor;
  } catch (const Error& error) {
    reject("{}: {}", file.string(), error.what());
  }
}

std::string encode_npy(const HostTensor& tensor) {
  if (tensor.dtype == DType::bf16) {
    HostTensor wide(DType::f32, tensor.shape);
    for (std::int64_t i = 0, count = tensor.size(); i < count; ++i) wide.set(i, tensor.at(i));
    return encode_npy(wide);
  }
  const std::string descr =
      formatted("<{}{}", detail::is_integer(tensor.dtype) ? 'i' : 'f', size_of(tensor.dtype));
  return npy_header(descr, tensor.shape)
      .append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
}

}  // namespace rowjit::tools
