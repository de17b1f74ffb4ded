// Moves a tile whose vectors go by column, in a row that starts anywhere. Memory sees only aligned
// accesses, and each vector is cut from those of two neighbouring lanes. The lanes of a warp that
// share a row make a run of vectors, and the ends of runs go through shared memory.
#pragma once

#include "rowjit/row.cuh"
#include "rowjit/warp.cuh"

namespace rowjit::device {

template <class Plan, class T>
class Runs {
 protected:
  static constexpr u32 width = Plan::vector_width;
  static constexpr u32 lanes = smaller(Plan::threads_per_row, warp_size);
  static constexpr u32 teams = Plan::threads_per_row * Plan::rows_per_block / lanes;
  using Vector = Packed<T, width>;

  ROWJIT_DEVICE Runs(const Tile<Plan>& tile, const T* row)
      : tile_(tile), excess_(static_cast<u32>(reinterpret_cast<u64>(row) / sizeof(T) % width)) {}

  static ROWJIT_DEVICE u32 lane() { return ptx::thread_index() % lanes; }
  static ROWJIT_DEVICE u32 team() { return ptx::thread_index() / lanes; }

  // The number in the row of one of this thread's vectors.
  ROWJIT_DEVICE u32 vector(u32 index) const {
    return tile_.first_vector() + index * Layout<Plan>::step;
  }

  ROWJIT_DEVICE bool has(u32 index) const {
    return Tile<Plan>::is_inside(index) || vector(index) < tile_.body_vectors();
  }

  ROWJIT_DEVICE bool ends_run(u32 index) const {
    return lane() == lanes - 1 ||
           (!Tile<Plan>::is_inside(index) && vector(index) + 1 == tile_.body_vectors());
  }

  // A run past the body does not end after it starts.
  ROWJIT_DEVICE u32 run_start(u32 index) const { return vector(index) - lane(); }
  ROWJIT_DEVICE u32 run_end(u32 index) const {
    return smaller(run_start(index) + lanes, tile_.body_vectors());
  }

  // Registers cannot be indexed at run time, so there is code for each count of whole words in
  // `bytes`. The whole warp runs that of each of its rows: `cut(words, is_mine)`.
  template <u32 Words = 0, class Cut>
  static ROWJIT_DEVICE void for_shift(u32 bytes, Cut cut) {
    if constexpr (Words < Vector::words) {
      const bool is_mine = bytes != 0 && bytes / 4 == Words;
      if (lanes == warp_size ? is_mine : ptx::warp_max(is_mine) != 0) cut(Count<Words>{}, is_mine);
      for_shift<Words + 1>(bytes, cut);
    }
  }

  template <u32 Value>
  struct Count {};

  // The vector that starts `bytes` into `low`.
  template <u32 Words>
  static ROWJIT_DEVICE Vector joined(const Vector& low, const Vector& high, u32 bytes) {
    const auto word = [&](u32 i) {
      return (i < Vector::words ? low : high).bits.word[i % Vector::words];
    };
    Vector result;
#pragma unroll
    for (u32 i = 0; i < Vector::words; ++i) {
      result.bits.word[i] = sizeof(T) == 4
                                ? word(Words + i)
                                : ptx::shift_pair(word(Words + i), word(Words + i + 1), 8 * bytes);
    }
    return result;
  }

  const Tile<Plan> tile_;
  u32 excess_;  // the elements by which the row starts past a boundary
};

// Constructing it issues the loads. The whole warp must then call `realign`. Each operand needs a
// `Tag` of its own.
template <class Plan, class T, u32 Tag>
class RealignedInput : Runs<Plan, T>, public Registers<Plan, T> {
  using Base = Runs<Plan, T>;
  using Base::excess_, Base::lane, Base::lanes, Base::tile_, Base::width;
  using Vector = Base::Vector;

 public:
  ROWJIT_DEVICE RealignedInput(const Tile<Plan>& tile, const Matrix<const T>& matrix)
      : Base(tile, matrix.row(tile.row)), Registers<Plan, T>{} {
    if (tile.reach.is_skipped) {
      excess_ = 0;
      return;
    }
    const T* const aligned = matrix.row(tile.row) - excess_;
#pragma unroll
    for (u32 i = 0; i < Plan::vectors_per_thread; ++i) {
      const u32 place = this->vector(i) * width;
      if (!this->has(i) || !is_wanted(place)) continue;
      const u32 foreign = i == 0 && place == 0 ? excess_ * sizeof(T) : 0;
      this->vectors[i] =
          ptx::load_partly(reinterpret_cast<const Vector*>(aligned + place), foreign);
    }
#pragma unroll
    for (u32 first = 0; first < Plan::vectors_per_thread; first += lanes) {
      const u32 i = first + lane();
      const u32 end = this->run_end(i);
      if (excess_ != 0 && i < Plan::vectors_per_thread && end > this->run_start(i) &&
          is_wanted(end * width)) {
        ptx::start_copy<Vector::bytes>(&after_run(i), aligned + end * width, 0,
                                       excess_ * sizeof(T));
      }
    }
    tile.for_each_loose([&](LooseSlot<Plan> at) {
      if (tile.reach.has(at.column)) this->packed(at) = at.load_plainly(matrix);
    });
  }

  ROWJIT_DEVICE void realign() {
    ptx::await_copies();
    ptx::warp_barrier();
    const u32 bytes = excess_ * sizeof(T);
    Base::for_shift(bytes, [&]<u32 Words>(Base::template Count<Words>, bool is_mine) {
#pragma unroll
      for (u32 i = 0; i < Plan::vectors_per_thread; ++i) {
        Vector next{};
#pragma unroll
        for (u32 j = 0; j < Words + (sizeof(T) < 4 ? 1 : 0); ++j)
          next.bits.word[j] = ptx::shuffle_down(this->vectors[i].bits.word[j]);
        if (this->ends_run(i)) next = after_run(i);
        if (is_mine) this->vectors[i] = Base::template joined<Words>(this->vectors[i], next, bytes);
      }
    });
    ptx::warp_barrier();
  }

 private:
  struct AfterRuns {
    Vector of_team[Base::teams][Plan::vectors_per_thread];
  };

  static ROWJIT_DEVICE Vector& after_run(u32 index) {
    return ptx::shared<AfterRuns>().of_team[Base::team()][index];
  }

  // For the aligned vector that starts so many elements after the row's first boundary.
  ROWJIT_DEVICE bool is_wanted(u32 place) const {
    return !tile_.reach.is_limited || (tile_.reach.end != 0 && place < tile_.reach.end + excess_);
  }
};

template <u32 Tag, class Plan, class T>
ROWJIT_DEVICE auto load_realigned(const Tile<Plan>& tile, const Matrix<const T>& matrix) {
  return RealignedInput<Plan, T, Tag>(tile, matrix);
}

// A slot stores to it as to the matrix. The whole warp must then call `flush`.
template <class Plan, class T>
class RealignedOutput : Runs<Plan, T> {
  using Base = Runs<Plan, T>;
  using Base::excess_, Base::lane, Base::lanes, Base::width;
  using Vector = Base::Vector;

 public:
  static constexpr bool is_part = true;

  ROWJIT_DEVICE RealignedOutput(const Tile<Plan>& tile, const Matrix<T>& matrix)
      : Base(tile, matrix.row(tile.row)), row_(matrix.row(tile.row)) {}

  template <class Values>
  ROWJIT_DEVICE void store(const VectorSlot<Plan>& at, const Values& values) {
    vectors_[at.index] = Vector::pack(values);
    if (excess_ == 0) vectors_[at.index].store_global(row_ + at.column);
  }

  template <class Values>
  ROWJIT_DEVICE void store(const LooseSlot<Plan>& at, const Values& values) {
    Packed<T, 1>::pack(values).store(row_ + at.column);
  }

  ROWJIT_DEVICE void flush(const Row<Plan>& row) const {
    const u32 bytes = row.is_spare() ? 0 : (width - excess_) % width * sizeof(T);
    T* const aligned = row_ - excess_ + i64{this->vector(0)} * width;
    Ends& ends = ptx::shared<Ends[Base::teams]>()[Base::team()];
    Base::for_shift(bytes, [&]<u32 Words>(Base::template Count<Words>, bool is_mine) {
#pragma unroll
      for (u32 i = 0; i < Plan::vectors_per_thread; ++i) {
        Vector before{};
#pragma unroll
        for (u32 j = Words; j < Vector::words; ++j)
          before.bits.word[j] = ptx::shuffle_up(vectors_[i].bits.word[j]);
        if (!is_mine || !this->has(i)) continue;
        if (this->ends_run(i)) ends.last[i] = vectors_[i];
        if (lane() == 0) {
          ends.first[i] = vectors_[i];
        } else {
          Base::template joined<Words>(before, vectors_[i], bytes)
              .store_global(aligned + i * Layout<Plan>::step * width);
        }
      }
    });
    ptx::warp_barrier();
    if (bytes != 0) store_ends(ends);
    ptx::warp_barrier();
  }

 private:
  // The first and the last vector of each run.
  struct Ends {
    Vector first[Plan::vectors_per_thread];
    Vector last[Plan::vectors_per_thread];
  };

  // What is left at a run's two ends makes one vector.
  ROWJIT_DEVICE void store_ends(const Ends& ends) const {
#pragma unroll 1
    for (u32 place = lane(); place < Plan::vectors_per_thread * width; place += lanes) {
      const u32 start = this->run_start(place / width);
      const u32 end = this->run_end(place / width);
      const bool is_first = place % width < width - excess_;
      if (end <= start) continue;
      row_[i64{is_first ? start : end - 1} * width + place % width] =
          reinterpret_cast<const T*>(is_first ? ends.first : ends.last)[place];
    }
  }

  T* const row_;
  Vector vectors_[Plan::vectors_per_thread]{};
};

template <class Plan, class T>
ROWJIT_DEVICE RealignedOutput<Plan, T> realigned(const Tile<Plan>& tile, const Matrix<T>& matrix) {
  return {tile, matrix};
}

}  // namespace rowjit::device
