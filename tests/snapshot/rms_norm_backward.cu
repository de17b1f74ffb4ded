// rms_norm_backward of 4096 columns: x bf16, dy bf16, rstd f32, weight bf16, dx bf16, dweight bf16.
//
// A block takes 4 rows, with 128 threads for each.
// Each thread holds 4 vectors of 8 elements in registers, so the row is read once.

#include "rowjit/kernel.cuh"
#include "rowjit/totals.cuh"

namespace rowjit::device {

struct Plan : PlainPlan {
  static constexpr u32 cols = 4096;
  static constexpr u32 vector_width = 8;
  static constexpr u32 vectors_per_thread = 4;
  static constexpr u32 threads_per_row = 128;
  static constexpr u32 rows_per_block = 4;
  static constexpr u32 cluster = 1;
  static constexpr bool persistent = true;
  static constexpr bool sums_in_shared = true;
  static constexpr u32 summed_outputs = 1;
};

extern "C" __global__ void __launch_bounds__(512, 1)
rowjit_rms_norm_backward(Rows rows,
                         Matrix<const bf16> x,
                         Matrix<const bf16> dy,
                         PerRow<const f32> rstd_in,
                         PerColumn<const bf16> weight,
                         float weight_offset,
                         Matrix<bf16> dx,
                         PerColumn<bf16> dweight,
                         Sums sums) {
  ptx::follow_earlier_kernels();
  Exchange<Plan, 1, Sum> exchange;
  const ColumnSum<Plan, 0, 0> dweight_sum(sums);

  for_each_row<Plan>(rows, sums, x, [&](Row<Plan> row) {
    // Load
    const auto tile = row.tile();
    auto x_tile = tile.load(x);
    auto dy_tile = tile.load(dy);
    auto weight_tile = tile.load(weight);
    tile.loaded();
    const auto rstd = row.load(rstd_in);

    // Reduce
    Sum total;
    tile.for_each([&](auto at) {
      const auto normalized = x_tile[at] * rstd;
      const auto weighted = dy_tile[at] * (weight_tile[at] + weight_offset);
      total.add(weighted * normalized);
    });

    // Exchange
    exchange.all_reduce(total);

    // Store
    if (row.is_spare()) return;
    const auto projection = total.state.value * (1.0f / 4096.0f);
    tile.for_each([&](auto at) {
      const auto normalized = x_tile[at] * rstd;
      const auto dy_at = dy_tile[at];
      const auto weighted = dy_at * (weight_tile[at] + weight_offset);
      at.store(dx, (weighted - normalized * projection) * rstd);
      dweight_sum.add(at, dy_at * normalized);
    });
  });
  dweight_sum.flush();
}

// Runs last, and completes the sums over rows.
extern "C" __global__ void __launch_bounds__(small_kernel_threads<Plan>)
rowjit_rms_norm_backward_after(Rows rows,
                               Matrix<const bf16> x,
                               Matrix<const bf16> dy,
                               PerRow<const f32> rstd_in,
                               PerColumn<const bf16> weight,
                               float weight_offset,
                               Matrix<bf16> dx,
                               PerColumn<bf16> dweight,
                               Sums sums) {
  ptx::follow_earlier_kernels();
  sum_partials<Plan>(0, 0, all_heads<Plan>(sums, dweight));
}

}  // namespace rowjit::device
