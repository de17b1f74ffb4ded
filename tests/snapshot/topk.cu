// topk of 4096 columns: x bf16, k 8, values bf16, indices i64.
//
// A block of 64 threads takes a row.
// The row streams past in 1 tile; of each, a thread loads 8 vectors of 8 elements.

#include "rowjit/kernel.cuh"
#include "rowjit/parts.cuh"
#include "rowjit/sieve.cuh"

namespace rowjit::device {

struct Plan : PlainPlan {
  static constexpr u32 cols = 4096;
  static constexpr u32 vector_width = 8;
  static constexpr u32 vectors_per_thread = 8;
  static constexpr u32 threads_per_row = 64;
  static constexpr u32 rows_per_block = 1;
  static constexpr u32 cluster = 1;
};

struct Plan8 : Plan {
  static constexpr u32 cols = 8;
  static constexpr u32 vector_width = 1;
  static constexpr u32 vectors_per_thread = 1;
};

extern "C" __global__ void __launch_bounds__(64, 16)
rowjit_topk(Rows rows,
            Matrix<const bf16> x,
            i64 k,
            Matrix<bf16> values,
            Matrix<i64> indices) {
  ptx::follow_earlier_kernels();
  Row<Plan> row(rows, x);
  const auto tile8 = row.as<Plan8>().tile();

  // Select
  const Kept<Plan, Winner<false>, 8, 0> top_x{};
  auto sieve = open_sieve<8, false, Meshes<16, 16, 64>>(row, [&](auto at) {
    return at.load(x);
  });
  if (!sieve.weigh_row()) return;
  sieve.select<true>(top_x);

  // Store
  tile8.for_each([&](auto at) {
    at.store(values, fetch<0, 1, 1>(at, [&](u32 i) { return top_x[i].value(); }));
    at.store(indices, fetch<0, 1, 1>(at, [&](u32 i) { return top_x[i].column(); }));
  });
}

}  // namespace rowjit::device
