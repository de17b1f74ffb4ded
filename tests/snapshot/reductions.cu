// reductions of 4096 columns: x bf16, w bf16, t i64, y bf16, spread bf16, best i64, rank i32, column bf16, total f32.
//
// A block takes 8 rows, with 64 threads for each.
// Each thread holds 8 vectors of 8 elements in registers, so the row is read once.

#include "rowjit/kernel.cuh"
#include "rowjit/totals.cuh"

namespace rowjit::device {

struct Plan : PlainPlan {
  static constexpr u32 cols = 4096;
  static constexpr u32 vector_width = 8;
  static constexpr u32 vectors_per_thread = 8;
  static constexpr u32 threads_per_row = 64;
  static constexpr u32 rows_per_block = 8;
  static constexpr u32 cluster = 1;
  static constexpr bool persistent = true;
  static constexpr bool sums_in_shared = true;
  static constexpr u32 summed_outputs = 1;
};

// Runs first, and sums what all rows need.
extern "C" __global__ void __launch_bounds__(small_kernel_threads<Plan>)
rowjit_reductions_before(Rows rows,
                         Matrix<const bf16> x_,
                         PerColumn<const bf16> w_,
                         PerRow<const i64> t_in,
                         float scale_,
                         Matrix<bf16> y_,
                         PerRow<bf16> spread_out,
                         PerRow<i64> best_out,
                         PerRow<int32> rank_out,
                         PerColumn<bf16> column_,
                         Scalar<f32> total_out,
                         Sums sums) {
  ptx::follow_earlier_kernels();
  sum_early<Plan>(sums, 0, rows, x_, [&](Row<Plan> row) {
    return 1.0f;
  });
}

extern "C" __global__ void __launch_bounds__(512, 1)
rowjit_reductions(Rows rows,
                  Matrix<const bf16> x_,
                  PerColumn<const bf16> w_,
                  PerRow<const i64> t_in,
                  float scale_,
                  Matrix<bf16> y_,
                  PerRow<bf16> spread_out,
                  PerRow<i64> best_out,
                  PerRow<int32> rank_out,
                  PerColumn<bf16> column_,
                  Scalar<f32> total_out,
                  Sums sums) {
  ptx::follow_earlier_kernels();
  Exchange<Plan, 1, MaxSumExp, MaxSumExp, Sum, Sum, Moments, Min, ArgMax, IntegerSum> exchange;
  const ColumnSum<Plan, 0, 0> column_sum(sums);

  for_each_row<Plan>(rows, sums, x_, [&](Row<Plan> row) {
    // Load
    const auto tile = row.tile();
    auto x_tile = tile.load(x_);
    tile.loaded();
    const auto t_ = row.load(t_in);
    const auto picked_x_ = row.pick(t_, [&](auto at) {
      return at.load(x_);
    });

    // Reduce
    MaxSumExp exponentials{1.0f};
    MaxSumExp exponentials_2{1.0f};
    Sum total;
    Sum total_2;
    Moments moments;
    Min smallest;
    ArgMax best;
    IntegerSum count;
    tile.for_each([&](auto at) {
      const auto x_at = x_tile[at];
      exponentials.add(x_at);
      exponentials_2.add(times(x_at, scale_));
      total.add(x_at * x_at);
      total_2.add(x_at);
      moments.add(x_at);
      smallest.add(x_at);
      best.add(x_at, at.columns());
      count.add(to_integer(x_at >= picked_x_));
    });
    ptx::await(picked_x_);

    // Exchange
    exchange.all_reduce(exponentials, exponentials_2, total, total_2, moments, smallest, best, count);

    // Store
    if (row.is_spare()) return;
    const auto peak = exponentials.state.max;
    const auto chosen_ = where(exponentials.state.sum == 0.0f, -infinity(), peak);
    const auto log_sum_x_ = log(exponentials.state.sum);
    const auto spread_value = chosen_ - smallest.state.value + where(peak == infinity(), peak, peak + log_sum_x_) * picked_x_;
    if (row.is_leader()) row.store(spread_out, spread_value);
    if (row.is_leader()) row.store(best_out, best.state.column());
    if (row.is_leader()) row.store(rank_out, count.state.value);
    sums.post(0, row, spread_value);
    sums.post(1, row, to_real(t_ >= 0LL));
    const auto inverse_sum_x_times_scale_ = 1.0f / exponentials_2.state.sum;
    const auto maximum_sqrt_sum_squared_ = maximum(sqrt(total.state.value), 0.0f);
    const auto one_over_cols_ = 1.0f / 4096.0f;
    const auto sum_x_ = total_2.state.value * one_over_cols_;
    const auto squared_deviation_x_ = moments.state.squared_deviation * one_over_cols_;
    tile.for_each([&](auto at) {
      const auto x_at = x_tile[at];
      const auto e_ = exp(x_at - chosen_);
      const auto sum_of_terms_ = e_ / exponentials.state.sum * at.load(w_) + exp(times(x_at, scale_) - exponentials_2.state.max) * inverse_sum_x_times_scale_;
      at.store(y_, sum_of_terms_ + (x_at - peak - log_sum_x_) * maximum_sqrt_sum_squared_ + (x_at - sum_x_) / squared_deviation_x_);
      column_sum.add(at, x_at * x_at / sums.early[0]);
    });
  });
  column_sum.flush();
}

// Runs last, and completes the sums over rows.
extern "C" __global__ void __launch_bounds__(small_kernel_threads<Plan>)
rowjit_reductions_after(Rows rows,
                        Matrix<const bf16> x_,
                        PerColumn<const bf16> w_,
                        PerRow<const i64> t_in,
                        float scale_,
                        Matrix<bf16> y_,
                        PerRow<bf16> spread_out,
                        PerRow<i64> best_out,
                        PerRow<int32> rank_out,
                        PerColumn<bf16> column_,
                        Scalar<f32> total_out,
                        Sums sums) {
  ptx::follow_earlier_kernels();
  sum_partials<Plan>(0, 0, all_heads<Plan>(sums, column_), 0.0f / sums.early[0]);
  store(total_out, sum_terms<Plan>(sums, 0) / sum_terms<Plan>(sums, 1));
}

}  // namespace rowjit::device
