// transcendental_backward of 4096 columns: x bf16, w bf16, t bf16, dy bf16, dx bf16, dw bf16, dt bf16.
//
// A block takes 2 rows, with 128 threads for each.
// Each thread holds 4 vectors of 8 elements in registers, so the row is read once.

#include "rowjit/kernel.cuh"
#include "rowjit/totals.cuh"

namespace rowjit::device {

struct Plan : PlainPlan {
  static constexpr u32 cols = 4096;
  static constexpr u32 vector_width = 8;
  static constexpr u32 vectors_per_thread = 4;
  static constexpr u32 threads_per_row = 128;
  static constexpr u32 rows_per_block = 2;
  static constexpr u32 cluster = 1;
  static constexpr bool persistent = true;
  static constexpr bool sums_in_shared = true;
  static constexpr u32 summed_outputs = 1;
};

extern "C" __global__ void __launch_bounds__(256, 2)
rowjit_transcendental_backward(Rows rows,
                               Matrix<const bf16> x_,
                               PerColumn<const bf16> w_,
                               PerRow<const bf16> t_in,
                               Matrix<const bf16> dy_,
                               Matrix<bf16> dx_,
                               PerColumn<bf16> dw_,
                               PerRow<bf16> dt_out,
                               Sums sums) {
  ptx::follow_earlier_kernels();
  Exchange<Plan, 1, Sum> exchange;
  const ColumnSum<Plan, 0, 0> dw_sum(sums);

  for_each_row<Plan>(rows, sums, x_, [&](Row<Plan> row) {
    // Load
    const auto tile = row.tile();
    auto x_tile = tile.load(x_);
    auto dy_tile = tile.load(dy_);
    auto w_tile = tile.load(w_);
    tile.loaded();
    const auto t_ = row.load(t_in);

    // Reduce
    Sum total;
    tile.for_each([&](auto at) {
      total.add(dy_tile[at] * sin(x_tile[at]));
    });

    // Exchange
    exchange.all_reduce(total);

    // Store
    if (row.is_spare()) return;
    if (row.is_leader()) row.store(dt_out, total.state.value * -sin(t_));
    const auto cos_t_ = cos(t_);
    tile.for_each([&](auto at) {
      const auto x_at = x_tile[at];
      const auto w_at = w_tile[at];
      const auto dy_at = dy_tile[at];
      const auto sum_of_terms_ = dy_at * -1.0f * ceil(x_at) * (gradual_exp2(x_at) * 0.6931472f) + dy_at * (1.442695f / x_at) + dy_at * cos_t_ * cos(x_at);
      at.store(dx_, sum_of_terms_ + dy_at * softplus(w_at) * exp(x_at) + dy_at * (1.0f / (x_at + 1.0f)));
      dw_sum.add(at, dy_at * expm1(x_at) * sigmoid(w_at));
    });
  });
  dw_sum.flush();
}

// Runs last, and completes the sums over rows.
extern "C" __global__ void __launch_bounds__(small_kernel_threads<Plan>)
rowjit_transcendental_backward_after(Rows rows,
                                     Matrix<const bf16> x_,
                                     PerColumn<const bf16> w_,
                                     PerRow<const bf16> t_in,
                                     Matrix<const bf16> dy_,
                                     Matrix<bf16> dx_,
                                     PerColumn<bf16> dw_,
                                     PerRow<bf16> dt_out,
                                     Sums sums) {
  ptx::follow_earlier_kernels();
  sum_partials<Plan>(0, 0, all_heads<Plan>(sums, dw_));
}

}  // namespace rowjit::device
