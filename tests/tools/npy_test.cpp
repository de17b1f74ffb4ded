// Seeded mutations of .npy files. Each must be read, or refused as bad input.
#include "cli/npy.hpp"

#include <cmath>
#include <random>

#include "cli/npy_header.hpp"
#include "common/catch.hpp"
#include "rowjit/error.hpp"

namespace rowjit::tools {
namespace {

const std::vector<std::string> descrs{"<f1", "<f2", ">f4", "<f8", "|V1", "<V2", "|i1",
                                      ">i2", "<i4", "<i8", "|u1", "<u4", ">u8", "|b1"};

const std::vector<Shape> shapes{{}, {5}, {2, 3}, {3, 0, 2}, {2, 1, 3, 2}};

// What a header is made of, and sizes at the limits of the arithmetic.
const std::vector<std::string> tokens{"(",
                                      ")",
                                      ",",
                                      ":",
                                      "'",
                                      "\"",
                                      "{",
                                      "}",
                                      "[",
                                      "L",
                                      "-1",
                                      "0,",
                                      "1,",
                                      "True",
                                      "False",
                                      "''",
                                      "'shape'",
                                      "'descr'",
                                      "2147483648,",
                                      "4294967296,",
                                      "72057594037927936,",
                                      "9223372036854775807,",
                                      "18446744073709551616,"};

const std::vector<std::optional<DType>> dtypes{
    std::nullopt, DType::f32,  DType::f16, DType::bf16,    DType::i32, DType::i64,
    DType::e4m3,  DType::e5m2, DType::i8,  DType::boolean, DType::u8};

class Mutator {
 public:
  template <class T>
  const T& one_of(const std::vector<T>& items) {
    return items[below(items.size())];
  }

  std::string file() {
    const std::string& descr = one_of(descrs);
    const Shape& shape = one_of(shapes);
    std::string dict = npy_header(descr, shape).substr(version_1_prefix);
    dict.resize(dict.find('}') + 1);
    if (below(2) == 0) dict.replace(dict.find("False"), 5, "True");
    // Most edits keep the length before the header true, or few would get past that.
    for (std::size_t edits = below(3); edits > 0; --edits) edit(dict);
    std::string bytes = prefix(dict.size()) + dict + data(element_count(shape) * (descr[2] - '0'));
    if (below(4) == 0) edit(bytes);
    return bytes;
  }

 private:
  static constexpr std::size_t version_1_prefix = 10;

  // The standard's distributions differ between libraries, and a failure should repeat anywhere.
  std::size_t below(std::size_t end) { return random_() % end; }

  std::string prefix(std::size_t length) {
    const auto version = static_cast<char>(1 + below(3));
    std::string bytes = std::string("\x93NUMPY") + version + '\0' + static_cast<char>(length);
    return bytes.append(version == 1 ? 1 : 3, '\0');
  }

  std::string data(std::size_t count) {
    const std::size_t range = below(2) == 0 ? 2 : 256;
    std::string bytes;
    while (bytes.size() < count) bytes += static_cast<char>(below(range));
    return bytes;
  }

  void edit(std::string& text) {
    const std::size_t place = below(text.size() + 1);
    switch (below(5)) {
      case 0: text.replace(place, 1, 1, static_cast<char>(below(256))); break;
      case 1: text.erase(place, 1 + below(8)); break;
      case 2: text.resize(place); break;
      case 3: text.insert(place, one_of(tokens)); break;
      default: text.insert(text.find('(') + 1, one_of(tokens));  // at 0 if there is none
    }
  }

  std::mt19937 random_{1};
};

std::optional<HostTensor> decoded(const std::string& file, std::optional<DType> dtype) {
  // A string has spare bytes at its end, in which a read too far would go unseen.
  const std::vector<char> exact(file.begin(), file.end());
  try {
    return decode_npy({exact.data(), exact.size()}, dtype).tensor;
  } catch (const Error& error) {
    REQUIRE(error.kind() == ErrorKind::invalid_argument);
    return std::nullopt;
  }
}

// Saving and reading again must lose nothing. Only e5m2's infinities cannot come back.
bool survives_saving(const HostTensor& tensor) {
  const HostTensor again = decode_npy(encode_npy(tensor), tensor.dtype).tensor;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    const double value = tensor.at(i);
    if (tensor.dtype == DType::e5m2 && std::isinf(value)) continue;
    if (std::isnan(value) ? !std::isnan(again.at(i)) : again.at(i) != value) return false;
  }
  return again.shape == tensor.shape;
}

TEST_CASE("a mutated .npy file is read or refused") {
  constexpr int cases = 6000;
  Mutator mutator;
  int read = 0;
  for (int number = 0; number < cases; ++number) {
    CAPTURE(number);
    const std::string file = mutator.file();
    const std::optional<DType> dtype = mutator.one_of(dtypes);
    const std::optional<HostTensor> tensor = decoded(file, dtype);
    if (!tensor) continue;
    ++read;
    REQUIRE(tensor->dtype == dtype.value_or(tensor->dtype));
    REQUIRE(tensor->size() <= std::ssize(file));
    REQUIRE(survives_saving(*tensor));
  }
  // Otherwise one of the two outcomes has hardly been tried.
  CHECK(read > cases / 10);
  CHECK(read < cases / 2);
}

}  // namespace
}  // namespace rowjit::tools
