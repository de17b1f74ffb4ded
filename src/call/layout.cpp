#include "call/layout.hpp"

#include <bit>

namespace rowjit::detail {
namespace {

constexpr std::uintptr_t widest_access = 16;

class WordWriter {
 public:
  explicit WordWriter(std::uint64_t* words) : next_(words) {}

  void add(std::uint64_t word) {
    *next_++ = word;
    hash_ = std::rotl(hash_, 7) + word;
  }

  // The first word tells how many more follow, so different calls cannot give the same words.
  template <class AnyView>
  void add_view(std::uint64_t label, const AnyView& view) {
    const auto address = reinterpret_cast<std::uintptr_t>(view.data);
    const std::uint64_t place = address == 0 ? widest_access : address % widest_access;
    add(label | place << 16 | static_cast<std::uint64_t>(view.dtype) << 24 |
        view.shape.size() << 32 | view.strides.size() << 40);
    for (const std::int64_t size : view.shape) add(size);
    for (const std::int64_t stride : view.strides) add(stride);
  }

  void add_number(std::uint64_t label, auto number) {
    add(label);
    add(std::bit_cast<std::uint64_t>(number));
  }

  const std::uint64_t* end() const { return next_; }
  std::uint64_t hash() const { return hash_; }

 private:
  std::uint64_t* next_;
  std::uint64_t hash_ = 0;
};

}  // namespace

Layout::Layout(const OperationInfo& operation, const Given& given) {
  WordWriter writer(words_.data());
  writer.add(reinterpret_cast<std::uintptr_t>(&operation));
  given.for_each([&](std::size_t operand, const Given::Value& value) {
    const std::uint64_t label = operand << 8 | value.index();
    if (const auto* input = std::get_if<const ConstView*>(&value)) {
      writer.add_view(label, **input);
    } else if (const auto* output = std::get_if<const View*>(&value)) {
      writer.add_view(label, **output);
    } else if (const auto* real = std::get_if<double>(&value)) {
      writer.add_number(label, *real);
    } else {
      writer.add_number(label, std::get<std::int64_t>(value));
    }
  });
  size_ = writer.end() - words_.data();
  hash_ = writer.hash();
}

}  // namespace rowjit::detail
