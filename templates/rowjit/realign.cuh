// Stores a tile whose vectors go by column into a row that starts anywhere. Narrow stores would
// each take a sector of L2, so a warp's vectors pass through shared memory and leave it aligned.
#pragma once

#include "rowjit/row.cuh"
#include "rowjit/warp.cuh"

namespace rowjit::device {

// A slot stores to it as to the matrix. The whole warp must then call `flush`.
template <class Plan, class T>
class Realigned {
 public:
  static constexpr bool is_part = true;

  ROWJIT_DEVICE Realigned(const Tile<Plan>& tile, const Matrix<T>& matrix)
      : tile_(tile), row_(matrix.row(tile.row)) {}

  template <class Values>
  ROWJIT_DEVICE void store(const VectorSlot<Plan>& at, const Values& values) {
    vectors_[at.index] = Vector::pack(values);
  }

  template <class Values>
  ROWJIT_DEVICE void store(const LooseSlot<Plan>& at, const Values& values) {
    Packed<T, 1>::pack(values).store(row_ + at.column);
  }

  ROWJIT_DEVICE void flush(const Row<Plan>& row) const {
    const u32 lane = ptx::thread_index() % lanes;
    const auto excess = static_cast<u32>(reinterpret_cast<u64>(row_) / sizeof(T) % width);
    T* const run = warp_buffer() + (ptx::thread_index() % warp_size - lane) * width;
    const u32 body = row.is_spare() ? 0 : tile_.body_vectors();
#pragma unroll
    for (u32 i = 0; i < Plan::vectors_per_thread; ++i) {
      const u32 first = tile_.first_vector() + i * Layout<Plan>::step - lane;
      const u32 count = first >= body ? 0 : body - first < lanes ? body - first : lanes;
      T* const destination = row_ + i64{first} * width;
      vectors_[i].store(run + lane * width);
      ptx::warp_barrier();
      if (lane != 0 && lane < count) {
        const T* source = run + lane * width - excess;
        Window<T, width>::around(source).cut(source).store_global(destination + lane * width -
                                                                  excess);
      }
      // What is left at the run's two ends makes one vector.
#pragma unroll
      for (u32 end = lane; end < lane + (width - 1) / lanes * lanes + 1; end += lanes) {
        const u32 element = end < width - excess ? end : (count - 1) * width + end;
        if (end < width && count != 0) destination[element] = run[element];
      }
      ptx::warp_barrier();
    }
  }

 private:
  static constexpr u32 width = Plan::vector_width;
  static constexpr u32 lanes =
      Plan::threads_per_row < warp_size ? Plan::threads_per_row : warp_size;
  using Vector = Packed<T, width>;

  static ROWJIT_DEVICE T* warp_buffer() {
    // The last lane's window reaches into one more vector.
    struct Buffers {
      Vector of_warp[Plan::threads_per_row * Plan::rows_per_block / warp_size][warp_size + 1];
    };
    return reinterpret_cast<T*>(ptx::shared<Buffers>().of_warp[ptx::thread_index() / warp_size]);
  }

  const Tile<Plan> tile_;
  T* const row_;
  Vector vectors_[Plan::vectors_per_thread]{};
};

template <class Plan, class T>
ROWJIT_DEVICE Realigned<Plan, T> realigned(const Tile<Plan>& tile, const Matrix<T>& matrix) {
  return {tile, matrix};
}

}  // namespace rowjit::device
