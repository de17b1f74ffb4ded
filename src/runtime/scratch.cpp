#include "runtime/scratch.hpp"

#include <algorithm>
#include <bit>

#include "support/arithmetic.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {
namespace {

constexpr std::size_t boundary = 16;
constexpr std::int64_t float_bytes = 4;

// A little more than the shared memory of a whole GPU, which is where partial sums come from.
constexpr std::int64_t partials_budget = 32 << 20;

// Enough clusters to fill a GPU, however long the rows are.
constexpr std::int64_t least_seats = 8;

// A column gets enough threads that each loads its partial sums in one batch, up to a limit at
// which the threads' own sums become the longer job.
constexpr std::uint32_t terms_per_batch = 8;
constexpr std::uint32_t most_lanes = 32;

std::size_t round_up(std::int64_t bytes) { return divide_up(bytes, boundary) * boundary; }

}  // namespace

ScratchLayout::ScratchLayout(const SumCounts& sums, std::int64_t rows, std::int64_t cols,
                             std::int64_t heads)
    : rows_(rows), heads_(std::max<std::int64_t>(heads, 1)) {
  const std::int64_t seat_bytes = sums.length(cols) * float_bytes;
  const std::int64_t affordable = partials_budget / std::max<std::int64_t>(seat_bytes, 1);
  most_seats_ = std::min(rows, std::max({affordable, least_seats, heads}));
  terms_offset_ = round_up(sums.early * float_bytes);
  partials_offset_ = terms_offset_ + round_up(sums.late * rows * float_bytes);
  bytes_ = partials_offset_ + most_seats_ * seat_bytes;
}

SumsParameter ScratchLayout::parameter(std::string_view operation, Scratch scratch,
                                       std::int64_t resident_seats,
                                       std::int64_t merged_seats) const {
  if (bytes_ > (scratch.data == nullptr ? 0 : scratch.bytes)) {
    reject("{}: this call needs {} bytes of scratch, but has {}", operation, bytes_,
           scratch.data == nullptr ? 0 : scratch.bytes);
  }
  if (bytes_ > 0 && reinterpret_cast<std::uintptr_t>(scratch.data) % boundary != 0) {
    reject("{}: the address of scratch is not a multiple of {} bytes", operation, boundary);
  }
  auto* data = static_cast<std::byte*>(scratch.data);
  const std::int64_t seats =
      std::min(most_seats_, std::max(resident_seats, heads_)) / heads_ * heads_;
  const auto partials =
      static_cast<std::uint32_t>(heads_ > 1 ? seats / heads_ : divide_up(seats, merged_seats));
  return {data,
          data + terms_offset_,
          data + partials_offset_,
          rows_,
          0,
          seats,
          heads_,
          partials,
          lanes_log2_for(partials),
          {}};
}

std::uint32_t lanes_log2_for(std::int64_t terms) {
  return std::countr_zero(std::min<std::uint64_t>(
      std::bit_ceil<std::uint64_t>(divide_up(terms, terms_per_batch)), most_lanes));
}

std::size_t scratch_bytes_for(const SumCounts& sums, const Dims& shape, std::int64_t heads) {
  const std::int64_t rows = row_count("scratch", "x", shape);
  return ScratchLayout(sums, rows, shape[shape.size() - 1], heads).bytes();
}

}  // namespace rowjit::detail
