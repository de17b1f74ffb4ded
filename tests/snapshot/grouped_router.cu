// grouped_router of 256 columns: logits bf16, bias bf16, experts i64, weights f32.
//
// A block takes 4 rows, with 32 threads for each.
// Each thread holds 1 vector of 8 elements in registers, so the row is read once.

#include "rowjit/kernel.cuh"
#include "rowjit/parts.cuh"
#include "rowjit/topk.cuh"

namespace rowjit::device {

struct Plan : PlainPlan {
  static constexpr u32 cols = 256;
  static constexpr u32 vector_width = 8;
  static constexpr u32 vectors_per_thread = 1;
  static constexpr u32 threads_per_row = 32;
  static constexpr u32 rows_per_block = 4;
  static constexpr u32 cluster = 1;
};

struct Plan16 : Plan {
  static constexpr u32 cols = 16;
  static constexpr u32 vector_width = 1;
  static constexpr u32 vectors_per_thread = 1;
};

struct Plan8 : Plan {
  static constexpr u32 cols = 8;
  static constexpr u32 vector_width = 1;
  static constexpr u32 vectors_per_thread = 1;
};

extern "C" __global__ void __launch_bounds__(128, 8)
rowjit_grouped_router(Rows rows,
                      Matrix<const bf16> logits_,
                      PerColumn<const bf16> bias_,
                      float scaling_,
                      Matrix<i64> experts_,
                      Matrix<f32> weights_) {
  ptx::follow_earlier_kernels();
  Row<Plan> row(rows, logits_);

  // Load
  const auto tile = row.tile();
  auto logits_tile = tile.load(logits_);
  const auto tile16 = row.as<Plan16>().tile();
  const auto tile8 = row.as<Plan8>().tile();
  tile.loaded();

  // Select
  const Kept<Plan, Winner<false>, 16, 0> top_biased_{};
  top_of_groups<2, false, 32>(row, top_biased_, [&](auto at) {
    const auto score_ = sigmoid(at.load(logits_));
    const auto biased_ = score_ + at.load(bias_);
    return biased_;
  });

  // Reduce each group
  const Kept<Plan, Sum::State, 8, 512> total{};
  reduce_groups<2>(row.as<Plan16>(), total, Sum{}, [&](auto& group, auto at) {
    group.add(fetch<0, 1, 1>(at, [&](u32 i) { return top_biased_[i].value(); }));
  });

  // Select
  const Kept<Plan, Winner<false>, 4, 640> top_merit_{};
  const auto top_merit_own = top_within_warp<4, false>(tile8, [&](auto at) {
    const auto merit_ = fetch<0, 1, 1>(at, [&](u32 i) { return total[i].value; });
    return merit_;
  });
  share_winners(top_merit_, top_merit_own);

  // Scatter
  const Scattered<Plan, 4, 768> scattered_(row, [&](auto at, auto take) {
    take(at.spread(1.0f), fetch<0, 1, 1>(at, [&](u32 i) { return top_merit_[i].column(); }));
  });

  // Select
  const auto top_chosen_biased_ = top_within_warp<8, false>(tile, [&](auto at) {
    const auto score_ = sigmoid(logits_tile[at]);
    const auto biased_ = score_ + at.load(bias_);
    const auto is_open_ = fetch<0, 1, 32>(at, [&](u32 i) { return scattered_[i]; });
    return where(is_open_ != 0.0f, biased_, -infinity());
  });
  Exchange<Plan, 6, Sum> exchange;

  // Reduce
  Sum total_2;
  tile8.for_each([&](auto at) {
    const auto chosen_ = row.pick(top_chosen_biased_.column(), [&](auto at) {
      const auto score_ = sigmoid(at.load(logits_));
      return score_;
    });
    total_2.add(at.spread(chosen_));
  });

  // Exchange
  exchange.all_reduce(total_2);

  // Store
  if (row.is_spare()) return;
  tile8.for_each([&](auto at) {
    const auto experts_value = top_chosen_biased_.column();
    const auto chosen_ = row.pick(experts_value, [&](auto at) {
      const auto score_ = sigmoid(at.load(logits_));
      return score_;
    });
    at.store(experts_, at.spread(experts_value));
    at.store(weights_, at.spread(chosen_ / total_2.state.value * scaling_));
  });
}

}  // namespace rowjit::device
