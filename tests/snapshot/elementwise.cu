// elementwise of 4096 columns: x bf16, z bf16, keep bool, w bf16, t bf16, y bf16.
//
// A block of 96 threads takes a row.
// The row streams past in 1 tile; of each, a thread loads 6 vectors of 8 elements.

#include "rowjit/kernel.cuh"

namespace rowjit::device {

struct Plan : PlainPlan {
  static constexpr u32 cols = 4096;
  static constexpr u32 vector_width = 8;
  static constexpr u32 vectors_per_thread = 6;
  static constexpr u32 threads_per_row = 96;
  static constexpr u32 rows_per_block = 1;
  static constexpr u32 cluster = 1;
};

extern "C" __global__ void __launch_bounds__(96, 6)
rowjit_elementwise(Rows rows,
                   Matrix<const bf16> x_,
                   Matrix<const bf16> z_,
                   Matrix<const boolean> keep_,
                   PerColumn<const bf16> w_,
                   PerRow<const bf16> t_in,
                   i64 n_,
                   float p_,
                   Matrix<bf16> y_) {
  ptx::follow_earlier_kernels();
  Row<Plan> row(rows, x_);
  const auto t_ = row.load(t_in);

  // Load and store
  const auto tanh_t_ = tanh(t_);
  const auto real_whole_t_ = to_real(to_integer(t_));
  row.stream([&](auto tile) {
    auto x_tile = tile.load(x_);
    auto z_tile = tile.load(z_);
    auto keep_tile = tile.load(keep_);
    tile.loaded();
    tile.for_each([&](auto at) {
      const auto x_at = x_tile[at];
      const auto z_at = z_tile[at];
      const auto rsqrt_z_ = rsqrt(z_at);
      const auto a_ = exp(x_at) + log(z_at) - sqrt(abs(at.load(w_))) * rsqrt_z_ / tanh_t_;
      const auto sum_of_terms_ = erf(x_at) + sigmoid(z_at) + x_at * sigmoid(x_at) + where(z_at <= 0.0f, 0.0f, z_at) + x_at * 0.5f * (erf(x_at * 0.70710677f) + 1.0f);
      const auto b_ = sum_of_terms_ + z_at * sigmoid(z_at * (z_at * z_at * 0.071354814f + 1.5957692f));
      const auto x_squared_ = x_at * x_at;
      const auto c_ = sign(x_at) * round(z_at) + floor(x_at) + x_squared_ + x_squared_ * x_at + pow(z_at, p_) + pow(2.0f, x_at) + rsqrt_z_;
      const auto chosen_ = where(z_at < -1.0f, -1.0f, z_at);
      const auto d_ = minimum(x_at, z_at) + maximum(x_at, 0.0f) + where(t_ < chosen_, t_, chosen_) + detach(x_at) * -z_at;
      const auto chosen_2_ = keep_tile[at] != 0.0f && x_at < z_at || !(x_at >= t_) && at.columns() != n_ || x_at == 0.0f || z_at <= 1.0f && x_at > 2.0f;
      const auto sum_of_terms_2_ = where(chosen_2_, a_ + b_, c_ * d_) + round_to<f16>(x_at) + round_to<bf16>(z_at) + round_to<e4m3>(x_at) + round_to<e5m2>(z_at);
      at.store(y_, sum_of_terms_2_ + round_to<i8>(x_at) + real_whole_t_);
    });
  });
}

}  // namespace rowjit::device
