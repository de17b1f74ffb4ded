// Top-k of a row of any length: a block streams its part past a bar, and lists what clears it.
//
// The bar is cheap to raise. If each of w warps has k / w threads whose best element reaches some
// value, then k elements do. So few more than k clear it, and sorting those takes little time.
// Where many do, as among equal values, bisection raises the bar until the list is short again.
//
// The list holds only columns, because registers cannot be indexed. Their values are read again,
// from L2, all at once.
#pragma once

#include "rowjit/sort.cuh"
#include "rowjit/topk.cuh"

namespace rowjit::device {

// From `Offset` bytes on, its dynamic shared memory has Plan::capacity keys and as many columns,
// and in a cluster k keys for each block. Every thread of the cluster must construct it, sift each
// tile, and then call `select`.
template <u32 K, bool Smallest, u32 Offset, class Plan, class ValueAt>
class Shortlist {
 public:
  ROWJIT_DEVICE Shortlist(const Row<Plan>& row, ValueAt value_at)
      : row_(row.index()), value_at_(value_at) {
    if (thread_ == 0) shared_.listed = shared_.weighed = 0;
    if constexpr (Plan::cluster > 1) {
      if (thread_ == 0) ptx::mbarrier_init(shared_.arrivals);
      ptx::cluster_arrive();
    }
  }

  // `values(slot)` gives the tile, with the bits that `value_at` has there.
  template <class Values>
  ROWJIT_DEVICE void sift(const Tile<Plan>& tile, Values values) {
    tile.for_each([&](auto at) {
      const u32 order = Order::order_of(Max::of(Order::oriented(values(at))));
      own_best_ = order > own_best_ ? order : own_best_;
    });
    raise_bar();
    u64 unlisted = clearing_bar(tile, values);
    while (!list(tile, unlisted)) {
      weigh();
      narrow();
      unlisted &= clearing_bar(tile, values);
    }
  }

  // Only the first block of a cluster gets the winners.
  ROWJIT_DEVICE Winner<Smallest> select() {
    weigh();
    Key own = rank();
    if constexpr (Plan::cluster > 1) {
      send(own);
      if (Seat<Plan>::thread() >= threads) return {};
      receive();
      own = rank();
    }
    return {own};
  }

 private:
  using Order = Winner<Smallest>;

  static constexpr u32 k = K;
  static constexpr u32 threads = Plan::threads_per_row;
  static constexpr u32 warps = threads / warp_size;

  // So many keys are sorted sooner than they are narrowed down.
  static constexpr u32 few = k <= 256 ? 256 : k <= 512 ? 512 : 1024;

  struct Shared {
    u64 arrivals;
    u32 listed;   // columns; it passes the capacity when the list is full
    u32 weighed;  // keys
    u32 of_warp[2][warps];
  };

  // Threads that tie drop out together, which can only lower the bar.
  ROWJIT_DEVICE void raise_bar() {
    u32 remaining = own_best_;
    u32 reached = 0;
#pragma unroll 4
    for (u32 rank = 0; rank < (k + warps - 1) / warps; ++rank) {
      reached = ptx::warp_max(remaining);
      remaining = remaining == reached ? 0 : remaining;
    }
    raise_bar_to_lowest(from_each_warp(reached, 0, ~0U));
  }

  ROWJIT_DEVICE void raise_bar_to_lowest(u32 order) {
    bar_ = better(bar_, {0, ~ptx::warp_max(~order)});
  }

  // Gives each warp's word to the lane of that number, in every warp. Successive turns may overlap.
  ROWJIT_DEVICE u32 from_each_warp(u32 word, u32 turn, u32 for_other_lanes) {
    const u32 lane = thread_ % warp_size;
    if (lane == 0) shared_.of_warp[turn % 2][thread_ / warp_size] = word;
    ptx::block_barrier();
    return lane < warps ? shared_.of_warp[turn % 2][lane] : for_other_lanes;
  }

  // A bit for each of this thread's elements that may clear it.
  template <class Values>
  ROWJIT_DEVICE u64 clearing_bar(const Tile<Plan>& tile, Values values_at) const {
    // Past the bar's own column, to tie with it is to lose.
    const Key above{0, bar_.order + 1};
    u64 bits = 0;
    tile.for_each([&](auto at) {
      const bool must_beat = at.column > bar_.column();
      if (must_beat && above.order == 0) return;
      const float least = (must_beat ? above : bar_).value();
      const auto values = Order::oriented(values_at(at));
#pragma unroll
      for (u32 i = 0; i < width_of<decltype(at.columns())>; ++i) {
        if (!(values.element[i] < least)) bits |= u64{1} << (first_element_of(at) + i);
      }
    });
    return bits;
  }

  // False if the block ran out of room. Then `unlisted` has those that found none.
  ROWJIT_DEVICE bool list(const Tile<Plan>& tile, u64& unlisted) {
    u32 place = unlisted == 0 ? 0 : ptx::take_tickets(shared_.listed, ptx::count_ones(unlisted));
#pragma unroll 1
    for (; unlisted != 0 && place < Plan::capacity; unlisted &= unlisted - 1) {
      const u32 lowest_bit = ptx::count_ones(~unlisted & (unlisted - 1));
      columns_[place++] = tile.column_of(lowest_bit);
    }
    ptx::block_barrier();
    return shared_.listed <= Plan::capacity;
  }

  // Empties the list into the keys, but for what no longer clears the bar.
  ROWJIT_DEVICE void weigh() {
    const u32 count = shared_.listed < Plan::capacity ? shared_.listed : Plan::capacity;
#pragma unroll 2
    for (u32 i = thread_; i < count; i += threads) {
      const PickedSlot<Plan> at{{row_, columns_[i], 0}};
      offer(Order::key_of(value_at_(at).element[0], at.column));
    }
    ptx::block_barrier();
    if (thread_ == 0) shared_.listed = 0;
  }

  ROWJIT_DEVICE void offer(Key key) {
    if (!(key < bar_)) keys_[ptx::take_tickets(shared_.weighed, 1)] = key;
  }

  // Raises the bar bit by bit until few keys clear it, and empties those back into the list.
  ROWJIT_DEVICE void narrow() {
    const u32 count = shared_.weighed;
    u64 bar = 0;
    u32 bit = 64;
#pragma unroll 1
    for (u32 clearing = count; clearing > few;) {
      const u64 higher = bar | u64{1} << --bit;
      u32 own = 0;
      for (u32 i = thread_; i < count; i += threads) own += keys_[i].number() >= higher ? 1 : 0;
      const u32 all = ptx::warp_sum(from_each_warp(ptx::warp_sum(own), bit, 0));
      if (all < k) continue;
      bar = higher;
      clearing = all;
    }
    bar_ = better(bar_, {static_cast<u32>(bar), static_cast<u32>(bar >> 32)});
    ptx::block_barrier();
    if (thread_ == 0) shared_.weighed = 0;
    for (u32 i = thread_; i < count; i += threads) {
      if (!(keys_[i] < bar_)) columns_[ptx::take_tickets(shared_.listed, 1)] = keys_[i].column();
    }
    ptx::block_barrier();
  }

  // Gives each thread the key of its own rank, or 0 if there are fewer.
  ROWJIT_DEVICE Key rank() {
    if (shared_.weighed > few) {
      narrow();
      weigh();
    }
    const u32 count = shared_.weighed;
    sort_keys<threads>(keys_, count);
    return thread_ < count ? keys_[thread_] : Key{};
  }

  ROWJIT_DEVICE void send(Key own) {
    ptx::cluster_wait();
    if (thread_ >= k) return;
    Key& slot = inbox_[ptx::block_index() % Plan::cluster * k + thread_];
    ptx::store_to_peer(0, slot.low, own.low, shared_.arrivals);
    ptx::store_to_peer(0, slot.order, own.order, shared_.arrivals);
  }

  // The blocks' lists are sorted, so a bar for them all is found as one for the warps is.
  ROWJIT_DEVICE void receive() {
    if (thread_ == 0) {
      shared_.weighed = 0;
      ptx::mbarrier_expect(shared_.arrivals, Plan::cluster * k * sizeof(Key));
    }
    ptx::block_barrier();
    ptx::mbarrier_wait(shared_.arrivals, 0);
    raise_bar_to_lowest(inbox_[thread_ % Plan::cluster * k + (k - 1) / Plan::cluster].order);
    for (u32 i = thread_; i < Plan::cluster * k; i += threads) offer(inbox_[i]);
    ptx::block_barrier();
  }

  const RowIndex row_;
  ValueAt value_at_;
  const u32 thread_ = ptx::thread_index();
  Shared& shared_ = ptx::shared<Shared>();
  Key* const keys_ = reinterpret_cast<Key*>(static_cast<char*>(ptx::dynamic_shared()) + Offset);
  u32* const columns_ = reinterpret_cast<u32*>(keys_ + Plan::capacity);
  Key* const inbox_ = reinterpret_cast<Key*>(columns_ + Plan::capacity);
  Key bar_{1, 0};  // what reaches it may win
  u32 own_best_ = 0;
};

// `value_at(slot)` gives the row at any one column.
template <u32 K, bool Smallest, u32 Offset, class Plan, class ValueAt>
ROWJIT_DEVICE auto open_shortlist(const Row<Plan>& row, ValueAt value_at) {
  return Shortlist<K, Smallest, Offset, Plan, ValueAt>(row, value_at);
}

}  // namespace rowjit::device
