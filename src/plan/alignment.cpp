#include "plan/alignment.hpp"

#include <algorithm>
#include <bit>

#include "plan/target.hpp"

namespace rowjit::detail {
namespace {

// Sixteen floats at a time would take more registers than the wider access saves.
constexpr std::size_t narrowest_element = 2;

// A shift, because a division would show in the time of a call.
int elements_in_vector(std::size_t element_bytes) {
  return vector_bytes >> std::countr_zero(element_bytes);
}

// The address in elements.
std::uint64_t position_of(const BoundOperand& bound) {
  return reinterpret_cast<std::uintptr_t>(bound.data) >> std::countr_zero(bound.element_bytes);
}

}  // namespace

int full_vector_width(const Program& program) {
  std::size_t widest = narrowest_element;
  for (const Operand& operand : program.operands) {
    if (operand.extent == Extent::matrix) widest = std::max(widest, size_of(operand.dtype.value()));
  }
  return elements_in_vector(widest);
}

int full_vector_width(const OperationInfo& operation, Signature signature) {
  std::size_t widest = narrowest_element;
  for (std::size_t i = 0; i < operation.operands.size(); ++i) {
    const auto dtype = signature[i];
    if (dtype && operation.operands[i].extent == Extent::matrix) {
      widest = std::max(widest, size_of(*dtype));
    }
  }
  return elements_in_vector(widest);
}

int invariant_vector_width(std::int64_t cols, int full_width) {
  return 1 << std::countr_zero<std::uint64_t>(cols | full_width);
}

Alignment alignment_of(const Binding& binding, int width) {
  const auto operands = binding.operands();
  // Their low bits are set where a row is off a boundary, and where a matrix disagrees with x.
  std::uint64_t offsets = binding.cols();
  std::uint64_t disagreements = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].operand->extent == Extent::per_column) {
      if (operands[i].operand->role == Role::output) continue;
      std::uint64_t starts = position_of(operands[i]);
      for (const RowAxis& axis : binding.axes()) starts |= axis.strides[i];
      offsets |= starts & (std::min(elements_in_vector(operands[i].element_bytes), width) - 1);
    } else if (operands[i].operand->extent == Extent::matrix) {
      const std::uint64_t position = position_of(operands[i]);
      offsets |= position;
      disagreements |= position ^ position_of(operands[0]);
      for (const RowAxis& axis : binding.axes()) {
        offsets |= axis.strides[i];
        disagreements |= axis.strides[i] ^ axis.strides[0];
      }
    }
  }
  const std::uint64_t low_bits = width - 1;
  if ((disagreements & low_bits) != 0) return Alignment::unaligned;
  return (offsets & low_bits) != 0 ? Alignment::shifted : Alignment::aligned;
}

}  // namespace rowjit::detail
