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

// As long as the row, give or take a small factor.
bool is_wide(const Operand& operand) {
  if (operand.form == nullptr)
    return operand.extent == Extent::matrix || operand.extent == Extent::per_column;
  return operand.form->width && operand.form->width->share() >= 0.125;
}

bool sets_vector_width(const Operand& operand) {
  return operand.extent == Extent::matrix && is_wide(operand);
}

}  // namespace

bool moves_in_vectors(const Operand& operand) {
  if (is_summed(operand)) return false;
  if (is_wide(operand)) return true;
  constexpr std::int64_t shortest = 16;
  const auto width = operand.form != nullptr ? operand.form->width : std::nullopt;
  return width && width->is_constant() && width->number() >= shortest;
}

OperandSet strided_rows(const Program& program, OperandSet strided) {
  OperandSet rows;
  for (const std::size_t index : strided) {
    if (moves_in_vectors(program.operands[index])) rows.add(index);
  }
  return rows;
}

int full_vector_width(const Program& program) {
  std::size_t widest = narrowest_element;
  for (const Operand& operand : program.operands) {
    if (sets_vector_width(operand)) widest = std::max(widest, size_of(operand.dtype.value()));
  }
  return elements_in_vector(widest);
}

int full_vector_width(const OperationInfo& operation, Signature signature) {
  std::size_t widest = narrowest_element;
  for (std::size_t i = 0; i < operation.operands.size(); ++i) {
    const auto dtype = signature[i];
    if (dtype && sets_vector_width(operation.operands[i])) {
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
  bool is_strided = false;
  for (const std::size_t index : binding.strided())
    is_strided |= moves_in_vectors(*operands[index].operand);
  if (is_strided && !binding.across_axis()) return Alignment::unaligned;
  // Their low bits are set where a row is off a boundary, and where a matrix disagrees with x.
  std::uint64_t offsets = binding.cols();
  std::uint64_t disagreements = 0;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = *operands[i].operand;
    if (!moves_in_vectors(operand) || binding.strided().has(i)) continue;
    const std::int64_t length = binding.row_length(operand);
    std::uint64_t starts = position_of(operands[i]) | operands[i].entry_stride;
    for (const RowAxis& axis : binding.axes()) starts |= axis.strides[i];
    if (operand.extent == Extent::matrix && length == binding.cols()) {
      offsets |= starts;
      disagreements |= position_of(operands[i]) ^ position_of(operands[0]);
      for (const RowAxis& axis : binding.axes()) disagreements |= axis.strides[i] ^ axis.strides[0];
    } else {
      // No vector is wider than 16 bytes, or fails to divide its row.
      const int widest = std::min(elements_in_vector(operands[i].element_bytes),
                                  invariant_vector_width(length, width));
      offsets |= starts & (widest - 1);
    }
  }
  const std::uint64_t low_bits = width - 1;
  if ((offsets & low_bits) == 0) return Alignment::aligned;
  return !is_strided && (disagreements & low_bits) != 0 ? Alignment::unaligned : Alignment::shifted;
}

}  // namespace rowjit::detail
