// Sums of columns over the rows of slabs. A cluster takes slab after slab, all of one head, and
// leaves one partial sum.
#pragma once

#include "rowjit/slab.cuh"
#include "rowjit/sums.cuh"
#include "rowjit/warp.cuh"

namespace rowjit::device {

template <class Plan, u32 Panels, class Visit>
ROWJIT_DEVICE void for_each_slab(const Rows& rows, const Slabs<Panels>& slabs, const Sums& sums,
                                 Visit visit) {
#pragma unroll 1
  for (u32 number = ptx::block_index() / Plan::cluster; number < slabs.count;
       number += static_cast<u32>(sums.seats)) {
    visit(Slab<Plan>(rows, slabs, number));
    ptx::block_barrier();
  }
}

// A warp's lanes have the same columns of different rows. They trade terms until each is left with
// one column of a vector, so a vector's sums take a single register.
template <class Plan, i64 ColumnsBefore>
class SlabColumnSum {
 public:
  ROWJIT_DEVICE explicit SlabColumnSum(const Sums& sums) : sums_(sums) {}

  // The whole warp must call this.
  template <u32 Width, bool Loose>
  ROWJIT_DEVICE void add(const Row<Plan>& row, const Slot<Plan, Width, Loose>& at,
                         const Vec<float, Width>& terms) {
    own(at) += traded(where(row.is_spare(), 0.0F, terms));
  }

  // The whole block must call this after its last row.
  ROWJIT_DEVICE void flush() {
    const u32 cols = Layout<Plan>::length(sums_.cols);
    const Tile<Plan> tile{{}, Seat<Plan>::thread(), 0, 0, cols};
    const u32 first = tile.first_vector() * Plan::vector_width;
    auto& of_warp = ptx::shared<OfWarps>().sums[Seat<Plan>::thread_in_block()];
    tile.template for_each<false>([&](auto at) {
      constexpr u32 width = width_of<decltype(at.columns())>;
      float sum = own(at);
#pragma unroll
      for (u32 distance = width; distance < warp_size; distance *= 2) sum += other(sum, distance);
      if (lane() < width)
        of_warp[Seat<Plan>::place() / warp_size][at.column - first + lane()] = sum;
    });
    ptx::block_barrier();
    f32* partial = sums_.partial<Plan>(ColumnsBefore, ptx::block_index() / Plan::cluster) + first;
#pragma unroll 1
    for (u32 i = Seat<Plan>::place(); i < share && first + i < cols; i += Plan::rows_per_block) {
      float sum = sums_.is_first_launch() ? 0 : load_element(partial + i);
#pragma unroll
      for (const auto& sums : of_warp) sum += sums[i];
      store_element(partial + i, sum);
    }
  }

 private:
  static constexpr u32 share = Plan::vectors_per_thread * Plan::vector_width;

  struct OfWarps {
    float sums[Plan::threads_per_row][Plan::rows_per_block / warp_size][share];
  };

  static ROWJIT_DEVICE u32 lane() { return ptx::thread_index() % warp_size; }

  static ROWJIT_DEVICE float other(float value, u32 distance) {
    return ptx::as_float(ptx::shuffle_xor(ptx::as_bits(value), distance));
  }

  // The sum over N neighbouring lanes of the element at this lane's place among them.
  template <u32 N>
  static ROWJIT_DEVICE float traded(const Vec<float, N>& terms) {
    if constexpr (N == 1) {
      return terms.element[0];
    } else {
      const bool is_upper = (lane() & N / 2) != 0;
      Vec<float, N / 2> half;
#pragma unroll
      for (u32 i = 0; i < N / 2; ++i) {
        const float lower = terms.element[i];
        const float upper = terms.element[i + N / 2];
        half.element[i] = (is_upper ? upper : lower) + other(is_upper ? lower : upper, N / 2);
      }
      return traded(half);
    }
  }

  ROWJIT_DEVICE float& own(const VectorSlot<Plan>& at) { return of_vectors_[at.index]; }
  ROWJIT_DEVICE float& own(const LooseSlot<Plan>& at) { return of_loose_[at.index]; }

  const Sums& sums_;
  float of_vectors_[Plan::vectors_per_thread]{};
  float of_loose_[Layout<Plan>::loose_per_thread + 1]{};
};

}  // namespace rowjit::device
