// The first tiles of a streamed row, kept in shared memory so that later passes need not read them.
#pragma once

#include "rowjit/tile.cuh"

namespace rowjit::device {

// For one matrix. A thread reads only what it wrote, so this needs no barrier.
// `BytesBefore` is the size of one vector of each earlier stash.
template <class Plan, class T, u32 BytesBefore>
class Stash {
 public:
  ROWJIT_DEVICE explicit Stash(const Matrix<const T>& matrix) : matrix_(matrix) {}

  // For the first pass that needs the matrix.
  ROWJIT_DEVICE Registers<Plan, T> load(const Tile<Plan>& tile) const {
    const Registers<Plan, T> registers = tile.load(matrix_);
    if (keeps(tile)) {
#pragma unroll
      for (u32 i = 0; i < Plan::vectors_per_thread; ++i) registers.vectors[i].store(place(tile, i));
    }
    return registers;
  }

  // For the passes after that.
  ROWJIT_DEVICE Registers<Plan, T> load_again(const Tile<Plan>& tile) const {
    if (!keeps(tile)) return tile.load(matrix_);
    return tile.template gather<T>([&](auto at) { return fetch(tile, at); }, tile.reach);
  }

 private:
  using Vector = Packed<T, Plan::vector_width>;

  static constexpr u32 threads = Plan::threads_per_row * Plan::rows_per_block;
  static constexpr u32 vectors = Plan::stashed_tiles * Plan::vectors_per_thread * threads;

  static ROWJIT_DEVICE bool keeps(const Tile<Plan>& tile) {
    return tile.number < Plan::stashed_tiles && !tile.reach.is_skipped;
  }

  static ROWJIT_DEVICE T* place(const Tile<Plan>& tile, u32 index) {
    auto* first =
        reinterpret_cast<T*>(static_cast<char*>(ptx::dynamic_shared()) + BytesBefore * vectors);
    const u32 slot = tile.number * Plan::vectors_per_thread + index;
    return first + (slot * threads + ptx::thread_index()) * Plan::vector_width;
  }

  ROWJIT_DEVICE Vector fetch(const Tile<Plan>& tile, const VectorSlot<Plan>& at) const {
    return Vector::load(place(tile, at.index));
  }

  ROWJIT_DEVICE auto fetch(const Tile<Plan>& /*tile*/, const LooseSlot<Plan>& at) const {
    return at.load_plainly(matrix_);
  }

  const Matrix<const T>& matrix_;
};

}  // namespace rowjit::device
