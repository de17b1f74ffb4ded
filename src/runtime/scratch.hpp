// How sums over rows use the caller's scratch memory. Its size depends on no plan and no GPU.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "call/binding.hpp"
#include "schedule/schedule.hpp"

namespace rowjit::detail {

// After those of its sums, for the states of a call that spreads its rows over the GPU.
constexpr std::int64_t spread_scratch_bytes = 2 << 20;

// The twin of Sums in templates/rowjit/sums.cuh.
struct SumsParameter {
  std::byte* early;
  std::byte* terms;
  std::byte* by_part;
  std::byte* partials;
  std::int64_t all_rows;
  std::int64_t rows_before;
  std::int64_t seats;
  std::int64_t heads;
  std::uint32_t cols;
  std::uint32_t partial_count;
  std::uint32_t lanes_log2;
  std::uint32_t parts_log2;
  std::array<std::uint32_t, max_row_levels> kept;
};

class ScratchLayout {
 public:
  ScratchLayout(const SumCounts& sums, std::int64_t rows, std::int64_t cols, std::int64_t heads);
  ScratchLayout(const SumCounts& sums, const Binding& binding)
      : ScratchLayout(sums, binding.rows(), binding.cols(), binding.heads()) {}

  std::size_t bytes() const { return bytes_; }

  // How a kernel's seats come in blocks.
  struct Seating {
    std::int64_t resident;  // that the GPU holds at once
    std::int64_t merged;    // that leave one partial sum between them, if they have one head
    bool has_one_head;      // even if the call has several
  };

  // Throws if `scratch` will not do.
  SumsParameter parameter(std::string_view operation, Scratch scratch,
                          const Seating& seating) const;

 private:
  std::int64_t partials_for_each_head(std::int64_t resident, std::int64_t seats_each) const;

  std::int64_t rows_;
  std::int64_t cols_;
  std::int64_t heads_;
  std::int64_t most_seats_;
  std::size_t terms_offset_;
  std::size_t partials_offset_;
  std::uint32_t parts_log2_ = 0;
  std::size_t least_bytes_;  // with which a call leaves its rows in one part
  std::size_t bytes_;
};

// Of the threads that share a column's partial sums, as in templates/rowjit/totals.cuh.
std::uint32_t lanes_log2_for(std::int64_t terms);

// Throws for a shape that no call could have.
std::size_t scratch_bytes_for(const SumCounts& sums, const Dims& shape, std::int64_t heads);

}  // namespace rowjit::detail
