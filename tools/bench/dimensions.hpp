// The shapes of a benchmark's tensors, and the indices that fit them.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "cli/host_tensor.hpp"
#include "cli/kernel_options.hpp"
#include "ir/program.hpp"

namespace rowjit::tools {

class Dimensions {
 public:
  // The first axis with no given size takes what the others leave of the rows, which by default
  // read 1 GiB of x. Throws if the sizes and the row count disagree.
  explicit Dimensions(const KernelChoice& choice);

  const detail::Program& program() const { return program_; }
  std::int64_t rows() const { return rows_; }
  std::int64_t winners() const { return winners_; }

  // How a packed projection's heads divide, if the operation takes one.
  struct PackedHeads {
    std::int64_t queries;
    std::int64_t keys;
  };
  std::optional<PackedHeads> packed_heads() const { return packed_heads_; }

  // What each row reads of the first operand.
  std::int64_t row_bytes() const { return row_bytes_; }

  // Empty if the operation names no axes.
  AxisSizes named_sizes() const;

  // Sizes for a batch of about so many rows, in which no axis vanishes.
  AxisSizes shrunk_to(std::int64_t rows) const;

  Shape shape_of(const Operand& operand) const;

  // The part of a contiguous tensor that one row uses. That of a table has all entries.
  struct Window {
    Shape shape;
    Shape strides;
    std::int64_t offset;
  };
  Window window_of(const Operand& operand, std::int64_t row) const;

  // If this input chooses rows of tables: how many the shortest has. Otherwise 0.
  std::int64_t index_range(const Operand& input) const;

  bool chooses_columns(const Operand& input) const { return column_indices_.contains(input.name); }

  // Whether indices that differ, as far as their range allows, keep the rows of this output apart.
  bool has_distinct_indices(const detail::Output& table) const;

  // What one call reads or writes of a tensor.
  std::int64_t bytes_touched(const Operand& operand) const;

 private:
  void find_indices();
  void add_index(std::size_t table, detail::NodeId index);
  void size_rows(std::optional<std::int64_t> rows);
  void size_packed_heads(const KernelChoice& choice);
  void size_draft();
  bool is_draft() const { return !program_.is_formula && program_.name == "verify_draft"; }
  void size_tables();
  std::vector<std::string> axes_of(const Operand& operand) const;
  const Operand& operand(const std::string& name) const;
  std::int64_t index_count(const std::string& input) const;
  std::int64_t entries_per_index(const Operand& table) const;
  std::int64_t columns_read(const Operand& input) const;

  detail::Program program_;
  std::int64_t cols_;
  std::int64_t winners_;
  std::int64_t rows_ = 1;
  std::int64_t row_bytes_ = 0;
  std::vector<std::string> row_axes_;
  AxisSizes sizes_;
  std::optional<PackedHeads> packed_heads_;
  std::map<std::string, std::set<std::string>> indices_;  // the integer inputs of each table in use
  std::set<std::string> column_indices_;
};

}  // namespace rowjit::tools
