// Which alignment class a call's tensors fall in.
#pragma once

#include <cstdint>

#include "call/binding.hpp"
#include "ir/program.hpp"
#include "rowjit/plan.hpp"

namespace rowjit::detail {

// Whether its rows are worth aligning. Any other moves an element at a time, wherever it lies.
bool moves_in_vectors(const Operand& operand);

// Those of a program's strided operands that would otherwise move in vectors. The strides of a few
// scales for each row make no difference to a plan.
OperandSet strided_rows(const Program& program, OperandSet strided);

// The number of elements that make 16 bytes of the widest matrix. Narrower matrices then get
// shorter accesses, but no access of a warp has gaps.
int full_vector_width(const Program& program);
int full_vector_width(const OperationInfo& operation, Signature signature);

// The widest with which every row starts on a vector, so that a thread's columns are the same in
// all.
int invariant_vector_width(std::int64_t cols, int full_width);

// The strictest class that the tensors meet for vectors of `width` elements, a power of two.
// Strided matrices may start anywhere, but are unaligned unless a kernel can run across them.
Alignment alignment_of(const Binding& binding, int width);

}  // namespace rowjit::detail
