// Checks a call's arguments against an operation's operands. Only errors and named axes allocate.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "call/given.hpp"
#include "call/operand_set.hpp"
#include "call/overlap.hpp"
#include "ir/program.hpp"

namespace rowjit::detail {

struct Operation;

// One axis along which rows lie. Axes that are contiguous in every operand count as one.
struct RowAxis {
  std::int64_t size;
  bool is_kept;  // some sum over rows has a result for each step along it
  std::array<std::int64_t, max_operands> strides;  // in elements, for each operand of the call
};

struct BoundOperand {
  const Operand* operand;
  DType dtype;
  std::uint8_t index;          // among the operation's operands
  std::uint8_t element_bytes;  // of a tensor; 0 for a number
  float real;                  // of an f32 scalar
  std::byte* data;             // of a tensor; written only if the operand is an output
  std::int64_t integer;        // of an i64 scalar

  // Of a table, along the axis that is indexed.
  std::int64_t entries;
  std::int64_t entry_stride;

  std::int64_t column_stride;  // 1 if a row has a single element

  bool is_tensor() const { return element_bytes != 0; }
};

// A call, reduced to what running it needs.
class Binding {
 public:
  // Keeps pointers into `operation`.
  Binding(const Operation& operation, const Given& given);
  Binding(const Operation& operation, Arguments arguments);

  // Becomes the binding of another call with the same Layout, and checks that one's addresses.
  void take_addresses(const OperationInfo& operation, const Given& given);

  void take_special_case(int number) { signature_.special_case = number; }

  // Those that are present, in the operation's order, which is also that of its program.
  std::span<const BoundOperand> operands() const { return {operands_.data(), operand_count_}; }

  // Outermost first. There is none for a single row. With no rows, only those that are kept remain.
  std::span<const RowAxis> axes() const { return {axes_.data(), axis_count_}; }

  // Of the innermost axis that rows lie along, as the call gave it and not merged with others.
  std::int64_t last_axis_size() const { return last_axis_size_; }

  const Signature& signature() const { return signature_; }
  std::int64_t rows() const { return rows_; }
  std::int64_t cols() const { return cols_; }
  std::int64_t row_length(const Operand& operand) const {
    return detail::row_length(operand, cols_, signature_.k());
  }

  // How many sets of columns the sums over rows are kept apart in: the product of the kept axes.
  std::int64_t heads() const { return heads_; }

  // Those that one such output has.
  std::int64_t heads_of(std::size_t operand) const;

  // Those of `operands` whose columns are not neighbours in memory.
  OperandSet strided() const { return strided_; }

  // The axis along which they all have stride 1, if a kernel can run its threads along that.
  std::optional<std::size_t> across_axis() const { return across_axis_; }

  Scratch scratch() const { return scratch_; }

  // Whether there is nothing to write. A sum over no rows is still written.
  bool is_idle() const { return rows_ == 0 && !has_sums(); }

  // Where a row of a tensor operand starts; in a table, that of the first entry.
  std::byte* row_data(std::size_t operand, std::int64_t row) const;

 private:
  friend class Binder;

  bool has_sums() const;

  std::array<BoundOperand, max_operands> operands_;
  std::array<RowAxis, Dims::max_rank> axes_;
  std::size_t operand_count_ = 0;
  std::size_t axis_count_ = 0;
  std::int64_t last_axis_size_ = 1;
  Signature signature_;
  std::int64_t rows_ = 1;
  std::int64_t cols_ = 0;
  std::int64_t heads_ = 1;
  OperandSet strided_;
  std::optional<std::size_t> across_axis_;
  Scratch scratch_;
  Footprints footprints_;
};

// These throw, naming the operation.
std::int64_t row_count(std::string_view operation, std::string_view operand, const Dims& shape);
void require_valid_cols(std::string_view operation, std::int64_t cols);
void require_enough_columns(std::string_view operation, std::int64_t k, std::int64_t cols);
void require_valid_dtype(const OperationInfo& operation, const Operand& operand, DType dtype);

// Whether its last axis may have any stride.
bool may_be_strided(const Operand& operand);

std::vector<DType> valid_dtypes(const Operand& operand);

}  // namespace rowjit::detail
