// The orthonormal Walsh-Hadamard transform of each group of a row's columns, in shared memory.
//
// It is a butterfly for each bit of a column's index, in any order. A thread does those among its
// own columns on their way in. Each pass then takes five or six more bits through registers.
#pragma once

#include "rowjit/kept.cuh"

namespace rowjit::device {

// For the first `Size` of each run of so many. The first step multiplies by `scale` too, which
// costs it half an instruction for each value.
template <u32 Size, u32 N>
ROWJIT_DEVICE void butterflies(Vec<float, N>& values, float scale = 1) {
  if constexpr (N == 1) values.element[0] *= scale;
#pragma unroll
  for (u32 distance = 1; distance < smaller(Size, N); distance *= 2, scale = 1) {
#pragma unroll
    for (u32 i = 0; i < N; ++i) {
      if ((i & distance) != 0) continue;
      const float a = values.element[i] * scale;
      const float b = values.element[i + distance];
      values.element[i] = fmaf(b, scale, a);
      values.element[i + distance] = fmaf(b, -scale, a);
    }
  }
}

// A block's rows lie end to end, from `Offset` bytes into its dynamic shared memory. `Group` is a
// power of two that divides the row. The row must not be shifted.
template <class Plan, u32 Group, u32 Offset>
class Hadamard {
  static constexpr u32 width = Plan::vector_width;

 public:
  ROWJIT_DEVICE void put(const VectorSlot<Plan>& at, Vec<float, width> values) {
    if constexpr (joins_vectors) {
#pragma unroll
      for (u32 i = 0; i < width; ++i) own_.element[at.index * width + i] = values.element[i];
    } else {
      butterflies<Group>(values, scale<Group>());
      write(static_cast<u32>(at.column) / width, values.element);
    }
  }

  // The whole block must call this, after the last put.
  ROWJIT_DEVICE void transform() {
    if constexpr (joins_vectors) {
      butterflies<Group / Plan::threads_per_row>(own_, scale<Group>());
#pragma unroll
      for (u32 i = 0; i < Plan::vectors_per_thread; ++i)
        write(i * Plan::threads_per_row + Seat<Plan>::thread_in_block(), own_.element + i * width);
    }
    ptx::block_barrier();
    pass<piece, stepped / width>();
  }

  // The steps between so many blocks of a cluster, whose rows are the parts of one. Each block
  // takes its share of the places from all of them, and gives it back. All must call this.
  template <u32 Blocks>
  static ROWJIT_DEVICE void transform_across() {
    constexpr u32 share = elements / piece / Blocks;
    ptx::cluster_barrier();
#pragma unroll 1
    for (u32 task = ptx::thread_index(); task < share; task += threads) {
      f32* const place = memory() + padded((ptx::block_index() % Blocks * share + task) * piece);
      Vec<float, piece * Blocks> values;
#pragma unroll
      for (u32 block = 0; block < Blocks; ++block)
        read_piece<Blocks>(ptx::in_peer(place, block), values.element + block);
      butterflies<Blocks>(values, scale<Blocks>());
#pragma unroll
      for (u32 block = 0; block < Blocks; ++block)
        write_piece<Blocks>(ptx::in_peer(place, block), values.element + block);
    }
    ptx::cluster_barrier();
  }

  ROWJIT_DEVICE float operator[](u32 column) const {
    return load_element(place_of(column / width, column % width));
  }

  template <class Other, u32 Width, bool Loose>
  ROWJIT_DEVICE Vec<float, Width> operator[](const Slot<Other, Width, Loose>& at) const {
    const auto column = static_cast<u32>(at.column);
    Vec<float, Width> values;
    if constexpr (Width == width) {
#pragma unroll
      for (u32 i = 0; i < width; i += piece)
        read_piece(place_of(column / width, i), values.element + i);
    } else {
      values = map([&](i64 each) { return (*this)[static_cast<u32>(each)]; }, at.columns());
    }
    return values;
  }

 private:
  static constexpr u32 elements = Plan::rows_per_block * Plan::cols;
  static constexpr u32 threads = Plan::rows_per_block * Plan::threads_per_row;

  // From one of a thread's vectors to its next.
  static constexpr u32 stretch = Plan::threads_per_row * width;
  static constexpr u32 per_thread = Plan::vectors_per_thread * width;

  // Whether several of those lie in one group, and are all there at once.
  static constexpr bool joins_vectors =
      Group > stretch&& Group % stretch == 0 && Plan::cols == Plan::vectors_per_thread* stretch;

  // So many columns of a group are left to the passes.
  static constexpr u32 stepped = joins_vectors ? stretch : Group;

  // A vector moves in pieces of up to 16 bytes. The second pieces lie after all the first, so that
  // a warp's accesses have no gaps.
  static constexpr u32 piece = smaller(width, 4);

  // How many elements the first pass takes at a time.
  static constexpr u32 first_run = stepped / width == 64 && per_thread >= 64 ? 64 : 32;

  template <u32 Size>
  static ROWJIT_DEVICE constexpr float scale() {
    if constexpr (Size < 4) {
      return Size == 1 ? 1 : 0.70710678F;
    } else {
      return scale<Size / 4>() / 2;
    }
  }

  // The spare words put that pass's lanes on different banks. src/plan/shared_memory.cpp counts on
  // them.
  static ROWJIT_DEVICE constexpr u32 padded(u32 place) {
    return place + place / (first_run * piece) * piece;
  }

  static ROWJIT_DEVICE f32* memory() {
    return reinterpret_cast<f32*>(static_cast<char*>(ptx::dynamic_shared()) + Offset);
  }

  // Of element `i` of one of the row's vectors.
  static ROWJIT_DEVICE f32* place_of(u32 vector, u32 i) {
    const u32 first = (Seat<Plan>::place() * (Plan::cols / width) + vector) * piece;
    const u32 half = i / piece * (elements / 2);
    // Where the padding allows it, the compiler then has only constants to add.
    constexpr bool adds_up = elements / 2 % (first_run * piece) == 0;
    return memory() + (adds_up ? padded(first) + padded(half) : padded(first + half)) + i % piece;
  }

  // A piece's values lie `Step` apart.
  template <u32 Step = 1>
  static ROWJIT_DEVICE void read_piece(const f32* place, float* values) {
    const auto some = Packed<f32, piece>::load(place);
#pragma unroll
    for (u32 i = 0; i < piece * Step; i += Step)
      values[i] = ptx::as_float(some.bits.word[i / Step]);
  }

  template <u32 Step = 1>
  static ROWJIT_DEVICE void write_piece(f32* place, const float* values) {
    Vec<float, piece> some;
#pragma unroll
    for (u32 i = 0; i < piece * Step; i += Step) some.element[i / Step] = values[i];
    Packed<f32, piece>::pack(some).store(place);
  }

  static ROWJIT_DEVICE void write(u32 vector, const float* values) {
#pragma unroll
    for (u32 i = 0; i < width; i += piece) write_piece(place_of(vector, i), values + i);
  }

  // For runs of `Left` places, `Stride` apart.
  template <u32 Stride, u32 Left>
  static ROWJIT_DEVICE void pass() {
    if constexpr (Left > 1) {
      constexpr u32 size = smaller(Left, first_run);
      constexpr bool fills_banks = Stride == piece && elements % (Stride * first_run) == 0;
      constexpr u32 run = fills_banks ? first_run : size;
#pragma unroll 1
      for (u32 task = ptx::thread_index(); task < elements / run; task += threads) {
        f32* const first = memory() + padded(task / Stride * Stride * run + task % Stride);
        Vec<float, run> values;
#pragma unroll
        for (u32 i = 0; i < run; ++i) values.element[i] = load_element(first + padded(i * Stride));
        butterflies<size>(values);
#pragma unroll
        for (u32 i = 0; i < run; ++i) store_element(first + padded(i * Stride), values.element[i]);
      }
      ptx::block_barrier();
      pass<Stride * size, Left / size>();
    }
  }

  Vec<float, joins_vectors ? per_thread : 1> own_;
};

// Of a whole row that a cluster holds. Each block transforms its own columns as if they were a row,
// which leaves the bits that tell the blocks apart. A thread can read only its own columns.
template <class Plan, u32 Offset>
class ClusterHadamard {
  static constexpr u32 width = Plan::vector_width;

 public:
  ROWJIT_DEVICE void put(const VectorSlot<Plan>& at, const Vec<float, width>& values) {
    own_.put(in_block(at), values);
  }

  // The whole cluster must call this, after the last put.
  ROWJIT_DEVICE void transform() {
    own_.transform();
    own_.template transform_across<Plan::cluster>();
  }

  ROWJIT_DEVICE Vec<float, width> operator[](const VectorSlot<Plan>& at) const {
    return own_[in_block(at)];
  }

 private:
  struct Block : Plan {
    static constexpr u32 cols = Plan::cols / Plan::cluster;
    static constexpr u32 cluster = 1;
  };

  static_assert(Block::cols % (Plan::threads_per_row * width) == 0);

  static ROWJIT_DEVICE VectorSlot<Block> in_block(const VectorSlot<Plan>& at) {
    const u32 vector = at.index * Plan::threads_per_row + ptx::thread_index();
    return {at.row, i64{vector} * width, at.index};
  }

  Hadamard<Block, Block::cols, Offset> own_;
};

}  // namespace rowjit::device
