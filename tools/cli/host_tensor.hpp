#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "rowjit/catalog.hpp"
#include "rowjit/reference.hpp"

namespace rowjit::tools {

using Shape = std::vector<std::int64_t>;

// A contiguous tensor in host memory.
struct HostTensor {
  // Filled with zeros.
  HostTensor(DType dtype, Shape shape);

  std::int64_t size() const { return static_cast<std::int64_t>(bytes.size() / size_of(dtype)); }
  double at(std::int64_t index) const;
  void set(std::int64_t index, double value);

  DType dtype;
  Shape shape;
  std::vector<std::byte> bytes;
};

// Whether it holds no fractions: an integer of any width, or bool.
bool is_whole(DType dtype);

std::int64_t element_count(const Shape& shape);

// The shape of a tensor operand that goes with an x of shape `x`, and `k` winners a row.
Shape shape_for(Extent extent, const Shape& x, std::int64_t k = 0);

// The k of the operands that `operands_of` gave, or 0 if they have none.
std::int64_t winners_of(const std::vector<Operand>& operands);

// Says which element is wrong first, and how.
std::string describe_failure(const OutputCheck& check);

}  // namespace rowjit::tools
