// topk of 4096 columns: x bf16, k 8, values bf16, indices i64.
//
// A block of 128 threads takes a row.
// The row streams past in 1 tile; of each, a thread loads 4 vectors of 8 elements.

#include "rowjit/kernel.cuh"
#include "rowjit/parts.cuh"
#include "rowjit/shortlist.cuh"

namespace rowjit::device {

struct Plan : PlainPlan {
  static constexpr u32 cols = 4096;
  static constexpr u32 vector_width = 8;
  static constexpr u32 vectors_per_thread = 4;
  static constexpr u32 threads_per_row = 128;
  static constexpr u32 rows_per_block = 1;
  static constexpr u32 cluster = 1;
  static constexpr u32 capacity = 1024;
};

struct Plan8 : Plan {
  static constexpr u32 cols = 8;
  static constexpr u32 vector_width = 1;
  static constexpr u32 vectors_per_thread = 1;
};

extern "C" __global__ void __launch_bounds__(128, 10)
rowjit_topk(Rows rows,
            Matrix<const bf16> x,
            i64 k,
            Matrix<bf16> values,
            Matrix<i64> indices) {
  ptx::follow_earlier_kernels();
  Row<Plan> row(rows, x);
  const auto tile8 = row.as<Plan8>().tile();

  // Select
  auto shortlist = open_shortlist<8, false, 0>(row, [&](auto at) {
    return at.load(x);
  });
  row.scan([&](auto tile) {
    auto x_tile = tile.load(x);
    tile.loaded();
    shortlist.sift(tile, [&](auto at) {
      return x_tile[at];
    });
  });
  const auto top_x = shortlist.select();

  // Store
  tile8.for_each([&](auto at) {
    at.store(values, at.spread(top_x.value()));
    at.store(indices, at.spread(top_x.column()));
  });
}

}  // namespace rowjit::device
