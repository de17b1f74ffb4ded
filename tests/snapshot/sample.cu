// sample of 128256 columns: logits f32, mask i32, row_temperature f32, row_top_k i64, row_top_p f32, row_seed i64, token i64, logprob f32.
//
// A cluster of 8 blocks, of 256 threads each, shares a row.
// The row streams past in 4 tiles; of each, a thread loads 4 vectors of 4 elements.

#include "rowjit/kernel.cuh"
#include "rowjit/parts.cuh"
#include "rowjit/draw.cuh"

namespace rowjit::device {

struct Plan : PlainPlan {
  static constexpr u32 cols = 128256;
  static constexpr u32 vector_width = 4;
  static constexpr u32 vectors_per_thread = 4;
  static constexpr u32 threads_per_row = 256;
  static constexpr u32 rows_per_block = 1;
  static constexpr u32 cluster = 8;
};

extern "C" __global__ void __launch_bounds__(256, 3) __cluster_dims__(8, 1, 1)
rowjit_sample(Rows rows,
              Matrix<const f32> logits,
              Matrix<const int32> mask,
              float temperature,
              PerRow<const f32> row_temperature_in,
              PerRow<const i64> row_top_k_in,
              PerRow<const f32> row_top_p_in,
              i64 seed,
              PerRow<const i64> row_seed_in,
              i64 offset,
              PerRow<i64> token_out,
              PerRow<f32> logprob_out) {
  ptx::follow_earlier_kernels();
  Row<Plan> row(rows, logits);
  Exchange<Plan, 1, MaxSumExp> exchange;
  const auto row_temperature = row.load(row_temperature_in);
  const auto row_top_k = row.load(row_top_k_in);
  const auto row_top_p = row.load(row_top_p_in);
  const auto row_seed = row.load(row_seed_in);

  // Load and reduce
  MaxSumExp exponentials{1.0f};
  row.stream([&](auto tile) {
    auto logits_tile = tile.load(logits);
    tile.loaded();
    tile.for_each([&](auto at) {
      exponentials.add(logits_tile[at]);
    });
  }, exponentials);

  // Exchange
  exchange.all_reduce(exponentials);

  // Draw
  const Filters filters{.temperature = row_temperature, .top_k = row_top_k, .top_p = row_top_p};
  const auto token_value = draw<0>(row, filters, Random{row_seed, offset}, [&](auto at) {
    const auto tested_and_shifted_mask = bitwise_and(shift_right(at.load(part_of(row, mask).repeated<32>()), bitwise_and(at.columns(), 31LL)), 1LL) != 0LL;
    return where(tested_and_shifted_mask, at.load(logits), -infinity());
  });

  // Store
  if (row.is_leader()) row.store(token_out, token_value);
  const auto chosen = row.pick(token_value, [&](auto at) {
    return at.load(logits);
  });
  const auto log_sum = log(exponentials.state.sum);
  if (row.is_leader()) row.store(logprob_out, chosen - exponentials.state.max - log_sum);
}

}  // namespace rowjit::device
