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

// Up to so many rows, one block is done with a sum sooner than a second launch would be.
constexpr std::int64_t most_rows_in_one_part = 32768;
constexpr std::int64_t usual_rows_in_part = 8192;
constexpr std::int64_t most_row_parts = 256;

std::size_t round_up(std::int64_t bytes) { return divide_up(bytes, boundary) * boundary; }

}  // namespace

ScratchLayout::ScratchLayout(const SumCounts& sums, std::int64_t rows, std::int64_t cols,
                             std::int64_t heads)
    : rows_(rows), cols_(cols), heads_(std::max<std::int64_t>(heads, 1)) {
  const std::int64_t seat_bytes = sums.length(cols) * float_bytes;
  const std::int64_t affordable = partials_budget / std::max<std::int64_t>(seat_bytes, 1);
  most_seats_ = std::min(rows, std::max({affordable, least_seats, heads}));
  terms_offset_ = round_up(sums.early * float_bytes);
  partials_offset_ = terms_offset_ + round_up(sums.late * rows * float_bytes);
  bytes_ = least_bytes_ = partials_offset_ + most_seats_ * seat_bytes;
  const std::int64_t scalars = std::max(sums.early, sums.late);
  if (scalars == 0 || rows <= most_rows_in_one_part) return;
  parts_log2_ =
      std::bit_width<std::uint64_t>(std::min(rows / usual_rows_in_part, most_row_parts)) - 1;
  bytes_ += (scalars << parts_log2_) * float_bytes;
}

// As many as the GPU works on at once. If the heads leave much of it idle that way, or in a last
// wave, a few more may fill it.
std::int64_t ScratchLayout::partials_for_each_head(std::int64_t resident,
                                                   std::int64_t seats_each) const {
  constexpr std::int64_t least_turns = 8;
  constexpr double enough = 0.9;
  const auto use_of = [&](std::int64_t count) {
    return static_cast<double>(count * heads_) /
           static_cast<double>(divide_up(count * heads_, resident) * resident);
  };
  const std::int64_t rows = rows_ / heads_;
  const std::int64_t most = std::min(most_seats_ / heads_, divide_up(rows, seats_each));
  std::int64_t best = std::min(most, std::max<std::int64_t>(resident / heads_, 1));
  for (std::int64_t count = best + 1;
       count <= std::min(most, rows / seats_each / least_turns) && use_of(best) < enough; ++count) {
    if (use_of(count) > use_of(best)) best = count;
  }
  return best;
}

SumsParameter ScratchLayout::parameter(std::string_view operation, Scratch scratch,
                                       const Seating& seating) const {
  if (least_bytes_ > (scratch.data == nullptr ? 0 : scratch.bytes)) {
    reject("{}: this call needs {} bytes of scratch, but has {}", operation, bytes_,
           scratch.data == nullptr ? 0 : scratch.bytes);
  }
  if (bytes_ > 0 && reinterpret_cast<std::uintptr_t>(scratch.data) % boundary != 0) {
    reject("{}: the address of scratch is not a multiple of {} bytes", operation, boundary);
  }
  auto* data = static_cast<std::byte*>(scratch.data);
  std::int64_t seats = std::min(most_seats_, seating.resident);
  std::int64_t partials = divide_up(seats, seating.merged);
  if (heads_ > 1 || seating.has_one_head) {
    const std::int64_t each = seating.has_one_head ? seating.merged : 1;
    partials = partials_for_each_head(seating.resident / each, each);
    seats = partials * each * heads_;
  }
  return {data,
          data + terms_offset_,
          data + least_bytes_,
          data + partials_offset_,
          rows_,
          0,
          seats,
          heads_,
          static_cast<std::uint32_t>(cols_),
          static_cast<std::uint32_t>(partials),
          lanes_log2_for(partials),
          scratch.bytes >= bytes_ ? parts_log2_ : 0,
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
