#include "cli/npy_header.hpp"

#include <algorithm>
#include <charconv>
#include <set>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

using detail::reject;

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t max_rank = 64;  // NumPy's own limit

class DictReader {
 public:
  explicit DictReader(std::string_view text) : rest_(text) {}

  NpyHeader read() {
    NpyHeader header;
    std::set<std::string> missing{"descr", "fortran_order", "shape"};
    expect("{");
    read_items("}", [&] {
      const std::string key = read_string();
      if (missing.erase(key) == 0)
        reject("its header has the unexpected key {}", detail::quote(key));
      expect(":");
      if (key == "descr") {
        if (accept("[")) reject("it holds records; save one of their fields");
        header.descr = read_string();
      } else if (key == "shape") {
        header.shape = read_shape();
      } else {
        header.fortran_order = accept("True");
        if (!header.fortran_order) expect("False");
      }
    });
    if (!missing.empty()) reject("its header lacks '{}'", *missing.begin());
    return header;
  }

 private:
  bool accept(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expecting(token);
  }

  [[noreturn]] void fail_expecting(std::string_view what) const {
    reject("its header is malformed: expected {} at {}", what, detail::quote(rest_.substr(0, 20)));
  }

  // Items are separated by commas, and one may follow the last.
  template <class ReadItem>
  void read_items(std::string_view closing, ReadItem read_item) {
    while (!accept(closing)) {
      read_item();
      if (!accept(",")) return expect(closing);
    }
  }

  std::string read_string() {
    const char mark = accept("\"") ? '"' : '\'';
    if (mark == '\'') expect("'");
    const std::size_t end = rest_.find(mark);
    if (end == std::string_view::npos) fail_expecting("a closing quote");
    std::string text(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return text;
  }

  Shape read_shape() {
    Shape shape;
    expect("(");
    read_items(")", [&] {
      std::int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc{} || size < 0) fail_expecting("a size");
      if (shape.size() == max_rank) reject("it has more than {} axes", max_rank);
      rest_.remove_prefix(end - rest_.data());
      accept("L");  // as Python 2 wrote long integers
      shape.push_back(size);
    });
    return shape;
  }

  std::string_view rest_;
};

std::string_view take(std::string_view& bytes, std::size_t count) {
  if (bytes.size() < count) reject("it ends inside its header");
  const std::string_view front = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return front;
}

}  // namespace

NpyHeader take_npy_header(std::string_view& bytes) {
  if (bytes.empty()) reject("it is empty");
  if (bytes.starts_with("PK")) {
    reject(
        "it is a zip archive, as from numpy.savez or torch.save; save one array with numpy.save");
  }
  if (!bytes.starts_with(magic)) reject("it is not a .npy file, as numpy.save writes");
  take(bytes, magic.size());
  const auto version = static_cast<unsigned char>(take(bytes, 2).front());
  if (version < 1 || version > 3) reject("it has .npy version {}; 1 to 3 are known", version);

  std::size_t length = 0;
  const std::string_view little_endian = take(bytes, version == 1 ? 2 : 4);
  for (std::size_t i = 0; i < little_endian.size(); ++i) {
    length |= std::size_t{static_cast<unsigned char>(little_endian[i])} << (8 * i);
  }
  return DictReader(take(bytes, length)).read();
}

std::string npy_header(std::string_view descr, const Shape& shape) {
  std::string tuple = detail::shape_text(shape);
  if (shape.size() == 1) tuple.insert(tuple.size() - 1, 1, ',');
  const std::string dict =
      formatted("{{'descr': '{}', 'fortran_order': False, 'shape': {}, }}", descr, tuple);
  // The data starts at a multiple of 64 bytes.
  const std::size_t before = magic.size() + 4;
  const std::size_t length = (before + dict.size() + 64) / 64 * 64 - before;
  const std::string version_and_length{1, 0, static_cast<char>(length % 256),
                                       static_cast<char>(length / 256)};
  return formatted("{}{}{:{}}\n", magic, version_and_length, dict, length - 1);
}

}  // namespace rowjit::tools
