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

bool is_8_bit_float(DType dtype) { return dtype == DType::e4m3 || dtype == DType::e5m2; }

// PyTorch can give NumPy its bf16 and 8-bit floats only as a view of integers. Nothing tells those
// from numbers, but that the bits of a small integer are a subnormal or NaN, which is seldom data.
bool could_be_bits(double integer, DType dtype) {
  const int fraction_bits = dtype == DType::f32    ? 23
                            : dtype == DType::f16  ? 10
                            : dtype == DType::bf16 ? 7
                            : dtype == DType::e4m3 ? 3
                                                   : 2;
  return std::abs(integer) >= 1 << fraction_bits;
}

// The NumPy dtype whose elements are read as those of `dtype`, bit for bit.
std::string view_for_bits(DType dtype) {
  return is_saved_as_float32(dtype) ? formatted("V{}", size_of(dtype))
                                    : formatted("float{}", 8 * size_of(dtype));
}

void require_fit(std::int64_t value, DType dtype) {
  if (dtype == DType::boolean && value != 0 && value != 1) {
    reject("it holds {}, but a bool is 0 or 1", value);
  }
  if (dtype == DType::u8 && !std::in_range<std::uint8_t>(value)) {
    reject("it holds {}, but a u8 is from 0 to 255", value);
  }
  if ((dtype == DType::i32 && !std::in_range<std::int32_t>(value)) ||
      (dtype == DType::i8 && !std::in_range<std::int8_t>(value))) {
    reject("it holds {}, which is too large for {}", value, name_of(dtype));
  }
}

// An element type as a descr such as "<f4" names it.
class ElementType {
 public:
  explicit ElementType(std::string_view descr) : is_big_endian_(descr.starts_with('>')) {
    const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
    constexpr std::array<std::string_view, 15> known{"f1", "f2", "f4", "f8", "V1", "V2", "i1", "i2",
                                                     "i4", "i8", "u1", "u2", "u4", "u8", "b1"};
    if (std::ranges::count(known, code) == 0) {
      reject("its dtype {} is not float16, float32, float64, an integer or bool",
             detail::quote(descr));
    }
    kind_ = code[0];
    size_ = code[1] - '0';
  }

  std::size_t size() const { return size_; }
  bool is_integer() const { return kind_ == 'i' || kind_ == 'u'; }
  bool is_raw() const { return kind_ == 'V'; }

  // Of the types of ml_dtypes, float8_e5m2 alone is saved as a float.
  bool is_e5m2() const { return kind_ == 'f' && size_ == 1; }

  DType dtype(std::optional<DType> wanted) const {
    if (kind_ == 'b') {
      // A mask of booleans that became 0 and 1 would pass for one that is added.
      if (wanted.value_or(DType::boolean) != DType::boolean) {
        reject("it holds booleans, not {}", name_of(*wanted));
      }
      return DType::boolean;
    }
    if (is_integer()) {
      return wanted.value_or(size_ < 4 || (size_ == 4 && kind_ == 'i') ? DType::i32 : DType::i64);
    }
    if (wanted && is_whole(*wanted)) reject("it holds floats, not {}", name_of(*wanted));
    if (is_e5m2()) return wanted.value_or(DType::e5m2);
    // NumPy saves the other types of ml_dtypes and JAX as raw bytes, which could be anything.
    if (is_raw() && size_ == 2 && wanted != DType::bf16) {
      reject(
          "it holds raw 2-byte elements; if they are bfloat16, give --dtype bf16, or --set "
          "NAME=bf16");
    }
    if (size_ == 1 && !(wanted && is_8_bit_float(*wanted))) {
      reject("it holds raw 1-byte elements, which only an input of e4m3 or e5m2 takes");
    }
    return wanted.value_or(size_ == 2 ? DType::f16 : DType::f32);
  }

  double real_at(const char* data) const {
    if (is_integer()) return static_cast<double>(integer_at(data));
    const std::uint64_t bits = bits_at(data);
    if (size_ == 8) return std::bit_cast<double>(bits);
    const DType own = size_ == 4 ? DType::f32 : size_ == 2 ? DType::f16 : DType::e5m2;
    return detail::load_element(own, &bits, 0);
  }

  std::int64_t integer_at(const char* data) const {
    const std::uint64_t bits = bits_at(data);
    if (kind_ == 'b') return bits != 0 ? 1 : 0;
    if (kind_ == 'u') {
      if (!std::in_range<std::int64_t>(bits))
        reject("it holds {}, which is too large for i64", bits);
      return static_cast<std::int64_t>(bits);
    }
    const std::size_t unused = 64 - 8 * size_;
    return static_cast<std::int64_t>(bits << unused) >> unused;
  }

  std::uint64_t bits_at(const char* data) const {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < size_; ++i) {
      bits = bits << 8 | static_cast<unsigned char>(data[is_big_endian_ ? i : size_ - 1 - i]);
    }
    return bits;
  }

 private:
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

}  // namespace

DecodedNpy decode_npy(std::string_view bytes, std::optional<DType> wanted, bool keeps_booleans) {
  const NpyHeader header = take_npy_header(bytes);
  const ElementType type(header.descr);
  const std::uint64_t needed = element_count(header.shape) * type.size();
  if (bytes.size() != needed) {
    reject("its shape {} takes {} bytes of data, but it has {}", detail::shape_text(header.shape),
           needed, bytes.size());
  }
  if (keeps_booleans && header.descr.ends_with("b1")) wanted = DType::boolean;
  HostTensor tensor(type.dtype(wanted), header.shape);
  const std::size_t size = size_of(tensor.dtype);
  std::int64_t overflows = 0;
  bool may_be_bits = false;
  for (std::int64_t i = 0, count = tensor.size(); i < count; ++i) {
    const char* source = bytes.data() + i * type.size();
    const std::int64_t index = header.fortran_order ? c_index(i, header.shape) : i;
    if (type.is_raw() || (type.is_e5m2() && tensor.dtype == DType::e5m2)) {
      const std::uint64_t bits = type.bits_at(source);
      std::copy_n(reinterpret_cast<const std::byte*>(&bits), size, &tensor.bytes[index * size]);
    } else if (is_whole(tensor.dtype)) {
      const std::int64_t value = type.integer_at(source);
      require_fit(value, tensor.dtype);
      std::copy_n(reinterpret_cast<const std::byte*>(&value), size, &tensor.bytes[index * size]);
    } else {
      const double value = type.real_at(source);
      tensor.set(index, value);
      const bool overflowed = is_8_bit_float(tensor.dtype)
                                  ? std::abs(value) > detail::largest_quantized(tensor.dtype)
                                  : std::isfinite(value) && std::isinf(tensor.at(index));
      if (overflowed) ++overflows;
      may_be_bits |= type.is_integer() && type.size() == size && could_be_bits(value, tensor.dtype);
    }
  }
  return {std::move(tensor), overflows, may_be_bits};
}

HostTensor read_npy(const std::filesystem::path& file, std::optional<DType> wanted,
                    bool keeps_booleans) {
  const std::string bytes = detail::read_file(file, max_file_bytes);
  try {
    auto [tensor, overflows, may_be_bits] = decode_npy(bytes, wanted, keeps_booleans);
    if (may_be_bits) {
      print(
          stderr,
          "rowjit: warning: {0}: its integers were converted to {1} by value. If they are the raw "
          "bits of {1}, save array.view('{2}'); if not, array.astype('float32') avoids this "
          "warning\n",
          file.string(), name_of(tensor.dtype), view_for_bits(tensor.dtype));
    }
    if (overflows > 0) {
      print(stderr, "rowjit: warning: {}: {} too large for {} {}\n", file.string(),
            detail::counted(overflows, "value"), name_of(tensor.dtype),
            is_8_bit_float(tensor.dtype) ? "saturated" : "became infinite");
    }
    return std::move(tensor);
  } catch (const Error& error) {
    reject("{}: {}", file.string(), error.what());
  }
}

bool is_saved_as_float32(DType dtype) { return dtype == DType::bf16 || is_8_bit_float(dtype); }

std::string encode_npy(const HostTensor& tensor) {
  if (is_saved_as_float32(tensor.dtype)) {
    HostTensor wide(DType::f32, tensor.shape);
    for (std::int64_t i = 0, count = tensor.size(); i < count; ++i) wide.set(i, tensor.at(i));
    return encode_npy(wide);
  }
  const std::size_t size = size_of(tensor.dtype);
  const char kind = tensor.dtype == DType::boolean ? 'b'
                    : tensor.dtype == DType::u8    ? 'u'
                    : is_whole(tensor.dtype)       ? 'i'
                                                   : 'f';
  const std::string descr = formatted("{}{}{}", size == 1 ? '|' : '<', kind, size);
  return npy_header(descr, tensor.shape)
      .append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
}

}  // namespace rowjit::tools
