// norm_rotary_cache of 128 columns: k bf16, weight bf16, position i64, slot i64, cosine bf16, sine bf16, cache bf16.
//
// A block takes 64 rows, with 4 threads for each.
// Each thread holds 2 vectors of 8 elements in registers, so the row is read once.

#include "rowjit/kernel.cuh"
#include "rowjit/parts.cuh"

namespace rowjit::device {

struct Plan : PlainPlan {
  static constexpr u32 cols = 64;
  static constexpr u32 vector_width = 8;
  static constexpr u32 vectors_per_thread = 2;
  static constexpr u32 threads_per_row = 4;
  static constexpr u32 rows_per_block = 64;
  static constexpr u32 cluster = 1;
};

extern "C" __global__ void __launch_bounds__(256, 3)
rowjit_norm_rotary_cache(Rows rows,
                         Matrix<const bf16> k_,
                         PerColumn<const bf16> weight_,
                         PerRow<const i64> position_in,
                         PerRow<const i64> slot_in,
                         Table<const bf16> cosine_,
                         Table<const bf16> sine_,
                         Table<bf16> cache_) {
  ptx::follow_earlier_kernels();
  Row<Plan> row(rows, k_);
  Exchange<Plan, 1, Sum> exchange;

  // Load
  const auto slot_ = row.load(slot_in);
  const auto position_ = row.load(position_in);
  const auto tile = row.tile();
  auto k_tile = tile.load(k_);
  auto k_tile_2 = tile.load(part_of(row, k_).from(64));
  tile.loaded();
  row.look_ahead(rows, 8192, [&](Row<Plan> row) {
    row.prefetch<128>(part_of(row, k_));
    row.prefetch(position_in);
    row.prefetch(slot_in);
  });

  // Reduce
  Sum total;
  tile.for_each([&](auto at) {
    const auto k_at = k_tile[at];
    const auto k_at_2 = k_tile_2[at];
    total.add(k_at * k_at);
    total.add(k_at_2 * k_at_2);
  });

  // Exchange
  exchange.all_reduce(total);

  // Store
  if (row.is_spare()) return;
  const auto rsqrt_sum_k_squared_ = rsqrt(total.state.value * (1.0f / 128.0f) + 1e-06f);
  tile.for_each([&](auto at) {
    const auto a_ = k_tile[at] * rsqrt_sum_k_squared_ * at.load(weight_);
    const auto cosine_at = at.load(part_of(row, cosine_, position_));
    const auto b_ = k_tile_2[at] * rsqrt_sum_k_squared_ * at.load(part_of(row, weight_).from(64));
    const auto sine_at = at.load(part_of(row, sine_, position_));
    at.store(part_of(row, cache_, slot_), a_ * cosine_at - b_ * sine_at);
    at.store(part_of(row, cache_, slot_).from(64), b_ * cosine_at + a_ * sine_at);
  });
}

}  // namespace rowjit::device
