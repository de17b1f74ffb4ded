// Top-k. Each of a row's first k threads ends with one winner, the best in the first.
//
// Every element has a Key of its own, so the result does not depend on who finds what first.
#pragma once

#include "rowjit/exchange.cuh"
#include "rowjit/reductions.cuh"
#include "rowjit/row.cuh"

namespace rowjit::device {

// To take the smallest is to take the largest of the negatives, with NaN last.
template <class Plan>
struct Ranking {
  template <class Values>
  static ROWJIT_DEVICE auto oriented(Values values) {
    if constexpr (Plan::smallest) {
      return 0.0F - values;
    } else {
      return values;
    }
  }

  static ROWJIT_DEVICE u32 order_of(float oriented) {
    return Key::order_of(oriented, Plan::smallest ? 0 : ~0U);
  }
  static ROWJIT_DEVICE float value_of(Key key) { return oriented(key.value()); }
};

// These two number a thread's elements as Tile::column_of does.
template <class Plan>
constexpr u32 elements_per_thread =
    Plan::vectors_per_thread* Plan::vector_width + Layout<Plan>::loose_per_thread;

template <class Plan, u32 Width, bool Loose>
ROWJIT_DEVICE u32 first_element_of(const Slot<Plan, Width, Loose>& at) {
  return (Loose ? Plan::vectors_per_thread * Plan::vector_width : 0) + at.index * Width;
}

// Within its block, if the row is shared by several.
template <class Plan>
ROWJIT_DEVICE u32 winner_number() {
  return ptx::thread_index() % Plan::threads_per_row;
}

// For a row that one warp holds: k times, the best key that is left.
template <class Plan, class T>
ROWJIT_DEVICE Key pick_one_by_one(const Row<Plan>& row, const Matrix<const T>& x) {
  const auto tile = row.tile();
  auto x_tile = tile.load(x);
  tile.loaded();
  Key keys[elements_per_thread<Plan>];
  tile.for_each([&](auto at) {
    const auto values = Ranking<Plan>::oriented(x_tile[at]);
#pragma unroll
    for (u32 i = 0; i < width_of<decltype(at.columns())>; ++i) {
      keys[first_element_of(at) + i] =
          Key::of(Ranking<Plan>::order_of(values.element[i]), at.column + i);
    }
  });

  Key own;
#pragma unroll 1
  for (u32 round = 0; round < Plan::k; ++round) {
    Key best;
#pragma unroll
    for (const Key key : keys) best = better(best, key);
    if constexpr (Plan::threads_per_row == warp_size) {
      const u32 order = ptx::warp_max(best.order);
      best = {ptx::warp_max(best.order == order ? best.low : 0), order};
    } else {
      best = warp_merge<Plan::threads_per_row>(ArgMax{}, best);
    }
#pragma unroll
    for (Key& key : keys) key = key.low == best.low ? Key{} : key;
    if (round == winner_number<Plan>()) own = best;
  }
  return own;
}

template <class Plan>
struct WithinBlock : Plan {
  static constexpr u32 cluster = 1;
};

// Over a block's winners. Every thread of the block must call these two.

template <class Plan>
ROWJIT_DEVICE float softmax_of_winners(float value) {
  MaxSumExp exponentials{1};
  if (winner_number<Plan>() < Plan::k) exponentials.add(Vec<float, 1>{value});
  Exchange<WithinBlock<Plan>, 1, MaxSumExp>().all_reduce(exponentials);
  return exp(value - exponentials.state.max) / exponentials.state.sum;
}

template <class Plan>
ROWJIT_DEVICE float sum_of_winners(float value) {
  Sum total{{winner_number<Plan>() < Plan::k ? value : 0}};
  Exchange<WithinBlock<Plan>, 1, Sum>().all_reduce(total);
  return total.state.value;
}

// Fills the row with zeros, and then has each thread that `has_winner` store its value.
template <class Plan, class T>
ROWJIT_DEVICE void scatter(const Row<Plan>& row, const Matrix<T>& dx, bool has_winner, i64 column,
                           float value) {
  if (!row.is_spare()) {
    row.stream([&](auto tile) { tile.for_each([&](auto at) { at.store(dx, at.spread(0.0F)); }); });
  }
  row_barrier<Plan>();
  if (has_winner && column >= 0 && column < Plan::cols)
    store_element(dx.row(row.tile().row) + column, value);
}

}  // namespace rowjit::device
