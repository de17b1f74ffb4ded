// The small kernels that complete sums over rows. Every thread of a block must call each function.
#pragma once

#include "rowjit/block.cuh"
#include "rowjit/sums.cuh"

namespace rowjit::device {

// In a block of the small kernels. Column sums take many blocks, and the other sums one.
template <class Plan>
constexpr u32 small_kernel_threads = Plan::persistent ? 256 : 1024;

// Doubles keep a long sum from drifting. A thread waits for memory once for each batch of terms.
template <u32 Threads, u32 Batch, class Term>
ROWJIT_DEVICE float block_sum(i64 count, Term term) {
  double own = 0;
#pragma unroll 1
  for (i64 first = ptx::thread_index(); first < count; first += Batch * Threads) {
    Vec<float, Batch> terms;
#pragma unroll
    for (u32 i = 0; i < Batch; ++i)
      terms.element[i] = first + i * Threads < count ? term(first + i * Threads) : 0;
    own += Sum::of(terms);
  }
  auto& block = ptx::shared<BlockReduce<Sum::State, 1, Threads / warp_size>>();
  block.post(warp_merge<warp_size>(Sum{}, Sum::State{static_cast<float>(own)}));
  const float total = block.total(Sum{}).value;
  ptx::block_barrier();
  return total;
}

// One block would take too long over very many rows. A small kernel is then launched twice: with a
// block for each part of the rows, and as usual. Only the last launch has totals to store.
ROWJIT_DEVICE bool has_totals() { return ptx::part_count() == 1; }

template <u32 Threads, u32 Batch, class Term>
ROWJIT_DEVICE float sum_in_parts(const Sums& sums, u32 sum, i64 count, Term term) {
  const u32 parts = 1 << sums.parts_log2;
  float* by_part = sums.by_part + sum * parts;
  if (parts > ptx::part_count())
    return block_sum<Threads, 1>(parts, [&](i64 part) { return by_part[part]; });
  const i64 begin = count * ptx::part_index() >> sums.parts_log2;
  const i64 end = count * (ptx::part_index() + 1) >> sums.parts_log2;
  const float total =
      block_sum<Threads, Batch>(end - begin, [&](i64 i) { return term(begin + i); });
  if (!has_totals() && ptx::thread_index() == 0) by_part[ptx::part_index()] = total;
  return total;
}

// Adds up `term(row)` over this launch's rows, into sums.early.
template <class Plan, class Anchor, class Term>
ROWJIT_DEVICE void sum_early(const Sums& sums, u32 sum, const Rows& rows, const Anchor& anchor,
                             Term term) {
  const float total = sum_in_parts<small_kernel_threads<Plan>, 8>(
      sums, sum, rows.count,
      [&](i64 row) { return term(Row<Plan>(rows, anchor, static_cast<u32>(row))); });
  if (has_totals() && ptx::thread_index() == 0)
    sums.early[sum] = total + (sums.is_first_launch() ? 0 : sums.early[sum]);
}

template <class Plan>
ROWJIT_DEVICE float sum_terms(const Sums& sums, u32 sum) {
  return sum_in_parts<small_kernel_threads<Plan>, 32>(
      sums, sum, sums.all_rows, [&](i64 row) { return sums.terms[sum * sums.all_rows + row]; });
}

template <class T>
ROWJIT_DEVICE void store(const Scalar<T>& scalar, float value) {
  if (has_totals() && ptx::block_index() == 0 && ptx::thread_index() == 0)
    store_element(scalar.data, value);
}

// An output that has all the heads, each with a whole row. The partial sums of one round
// of heads then make one long row, as it does.
template <class Plan, class T>
struct AllHeads {
  const Sums& sums;
  T* data;

  ROWJIT_DEVICE i64 length() const { return sums.heads * Layout<Plan>::length(sums.cols); }
  ROWJIT_DEVICE u32 terms() const { return sums.partial_count; }
  ROWJIT_DEVICE u32 lanes_log2() const { return sums.lanes_log2; }
  ROWJIT_DEVICE i64 source(u32 term, i64 element) const { return term * length() + element; }
  ROWJIT_DEVICE T* destination(i64 element) const { return data + element; }
};

template <class Plan, class T>
ROWJIT_DEVICE AllHeads<Plan, T> all_heads(const Sums& sums, const Strided<T>& output) {
  return {sums, output.data};
}

// Any other: every `step`-th column from `start` on, of an output that may lack some of the levels
// that make up the heads. It adds those up too.
template <class Plan, class T>
struct SomeHeads {
  const Sums& sums;
  const Strided<T>& output;
  u32 start;
  u32 step;

  ROWJIT_DEVICE u32 cols() const { return Layout<Plan>::length(sums.cols); }
  ROWJIT_DEVICE i64 stride(u32 level) const { return output.stride[row_levels - 1 - level]; }

  // Along the levels that it has, or along the others.
  ROWJIT_DEVICE u32 heads(bool are_own) const {
    u32 count = 1;
#pragma unroll
    for (u32 i = 0; i < row_levels; ++i) count *= (stride(i) != 0) == are_own ? sums.kept[i] : 1;
    return count;
  }

  ROWJIT_DEVICE i64 length() const { return i64{heads(true)} * cols(); }
  ROWJIT_DEVICE u32 terms() const { return sums.partial_count * heads(false); }

  // src/runtime/scratch.cpp has its host twin.
  ROWJIT_DEVICE u32 lanes_log2() const {
    u32 log2 = 0;
    while (log2 < 5 && 8U << log2 < terms()) ++log2;
    return log2;
  }

  ROWJIT_DEVICE i64 source(u32 term, i64 element) const {
    auto own = static_cast<u32>(element / cols());
    // The usual cases need no division by the sizes of levels.
    if (heads(true) == 1 || heads(false) == 1) return term * length() + element;
    i64 head = 0;
    i64 weight = 1;
#pragma unroll
    for (u32 i = 0; i < row_levels; weight *= sums.kept[i++]) {
      const u32 rest = stride(i) != 0 ? own : term;
      head += rest % sums.kept[i] * weight;
      own = stride(i) != 0 ? rest / sums.kept[i] : own;
      term = stride(i) != 0 ? term : rest / sums.kept[i];
    }
    return (term * weight + head) * cols() + element % cols();
  }

  ROWJIT_DEVICE T* destination(i64 element) const {
    auto own = static_cast<u32>(element / cols());
    i64 offset = start + element % cols() * step;
#pragma unroll
    for (u32 i = 0; i < row_levels; ++i) {
      if (stride(i) == 0) continue;
      offset += own % sums.kept[i] * stride(i);
      own /= sums.kept[i];
    }
    return output.data + offset;
  }
};

template <class Plan, class T>
ROWJIT_DEVICE SomeHeads<Plan, T> some_heads(const Sums& sums, const Strided<T>& output,
                                            u32 start = 0, u32 step = 1) {
  return {sums, output, start, step};
}

// Adds up the partial sums for one output. The outputs take the grid's blocks in turn. A thread
// takes a piece of neighbouring columns, and shares that with a few others if there are many terms.
template <class Plan, class Heads>
ROWJIT_DEVICE void sum_partials(u32 turn, i64 columns_before, const Heads& output,
                                float of_no_rows = 0) {
  constexpr u32 threads = small_kernel_threads<Plan>;
  constexpr u32 width = sum_piece_width<Plan>;
  constexpr u32 batch = 8;
  using Piece = Packed<f32, width>;
  if (!has_totals() || ptx::block_index() % Plan::summed_outputs != turn) return;

  const Sums& sums = output.sums;
  const i64 length = output.length();
  const u32 count = output.terms();
  const u32 lanes = 1 << output.lanes_log2();
  const u32 columns = threads * width >> output.lanes_log2();
  const u32 lane = ptx::thread_index() * lanes / threads;
  const i64 first = i64{ptx::block_index() / Plan::summed_outputs} * columns;
  const i64 column = first + (ptx::thread_index() * width & (columns - 1));

  Vec<float, width> own{};
  const f32* partials = sums.partial<Plan>(columns_before, 0);
#pragma unroll 1
  for (u32 round = lane; round < count && column < length;) {
    Piece pieces[batch]{};
#pragma unroll
    for (u32 i = 0; i < batch; ++i, round += lanes) {
      if (round < count) pieces[i] = Piece::load(partials + output.source(round, column));
    }
    Vec<float, width> terms = pieces[0].unpack();
#pragma unroll
    for (u32 i = 1; i < batch; ++i) terms = terms + pieces[i].unpack();
    own = own + terms;
  }

  auto& by_lane = ptx::shared<Piece[threads]>();
  by_lane[ptx::thread_index()] = Piece::pack(own);
  ptx::block_barrier();
#pragma unroll 1
  for (u32 i = ptx::thread_index(); i < columns && first + i < length; i += threads) {
    float total = sums.all_rows == 0 ? of_no_rows : 0;
#pragma unroll 8
    for (u32 each = 0; each < lanes; ++each) {
      const u32 place = each * columns + i;
      total += ptx::as_float(by_lane[place / width].bits.word[place % width]);
    }
    store_element(output.destination(first + i), total);
  }
  ptx::block_barrier();
}

}  // namespace rowjit::device
