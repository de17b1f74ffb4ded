// Top-k of a row of any length: a block streams its part past a bar, and lists what clears it.
//
// The bar is cheap to raise. If each of w warps has k / w threads whose best element reaches some
// value, then k elements do. So few more than k clear it, and sorting those takes little time.
// Where many do, as among equal values, the full list is cut down to its best k, which raises the
// bar too.
#pragma once

#include "rowjit/topk.cuh"

namespace rowjit::device {

// Takes Plan::capacity keys of dynamic shared memory, and in a cluster k more for each block.
// Every thread of the cluster must construct it and call `select`, once.
template <class Plan>
class Shortlist {
 public:
  ROWJIT_DEVICE Shortlist() {
    if (thread_ == 0) shared_.count = 0;
    if constexpr (Plan::cluster > 1) {
      if (thread_ == 0) ptx::mbarrier_init(shared_.arrivals);
      ptx::cluster_arrive();
    }
  }

  // Only the first block of a cluster gets the winners.
  template <class T>
  ROWJIT_DEVICE Key select(const Row<Plan>& row, const Matrix<const T>& x) {
#pragma unroll 1
    for (u32 number = 0; number < Layout<Plan>::tiles; ++number) {
      const auto tile = row.tile(number);
      auto x_tile = tile.load(x);
      tile.loaded();
      raise_bar(tile, x_tile);
      for (u32 listed = 0; !list(tile, x_tile, listed);) cut_down();
    }
    const Key own = sort();
    return Plan::cluster > 1 ? merge_blocks(own) : own;
  }

 private:
  using Order = Ranking<Plan>;

  static constexpr u32 k = Plan::k;
  static constexpr u32 threads = Plan::threads_per_row;
  static constexpr u32 warps = threads / warp_size;

  struct Shared {
    u64 arrivals;
    u32 count;  // passes the capacity when the list is full
    u32 bars[warps];
  };

  template <class Values>
  ROWJIT_DEVICE void raise_bar(const Tile<Plan>& tile, Values& x_tile) {
    tile.for_each([&](auto at) {
      const u32 order = Order::order_of(Max::of(Order::oriented(x_tile[at])));
      own_best_ = order > own_best_ ? order : own_best_;
    });
    // Threads that tie drop out together, which can only lower the bar.
    u32 remaining = own_best_;
    u32 reached = 0;
#pragma unroll 4
    for (u32 rank = 0; rank < (k + warps - 1) / warps; ++rank) {
      reached = ptx::warp_max(remaining);
      remaining = remaining == reached ? 0 : remaining;
    }
    if (thread_ % warp_size == 0) shared_.bars[thread_ / warp_size] = reached;
    ptx::block_barrier();
    raise_bar_to({0, ~ptx::warp_max(~shared_.bars[thread_ % warp_size % warps])});
  }

  ROWJIT_DEVICE void raise_bar_to(Key key) { bar_ = bar_ < key ? key : bar_; }

  // Lists the elements from number `listed` on. False if the block ran out of room.
  template <class Values>
  ROWJIT_DEVICE bool list(const Tile<Plan>& tile, Values& x_tile, u32& listed) {
    const float least = bar_.value();
    u32 unlisted = elements_per_thread<Plan>;
    tile.for_each([&](auto at) {
      const auto values = Order::oriented(x_tile[at]);
      if (Max::of(values) < least) return;
#pragma unroll
      for (u32 i = 0; i < width_of<decltype(at.columns())>; ++i) {
        const u32 number = first_element_of(at) + i;
        if (values.element[i] < least || number < listed || number > unlisted) continue;
        if (!offer(Key::of(Order::order_of(values.element[i]), at.column + i))) unlisted = number;
      }
    });
    listed = unlisted;
    ptx::block_barrier();
    return shared_.count <= Plan::capacity;
  }

  // False if it clears the bar but finds no room.
  ROWJIT_DEVICE bool offer(Key key) {
    if (key < bar_) return true;
    const u32 place = ptx::take_ticket(shared_.count);
    if (place < Plan::capacity) keys_[place] = key;
    return place < Plan::capacity;
  }

  ROWJIT_DEVICE void cut_down() {
    sort();
    raise_bar_to(keys_[k - 1]);
    if (thread_ == 0) shared_.count = k;
    ptx::block_barrier();
  }

  // From the best down. Gives each of the first k threads the key of its own number, or 0 if the
  // list is shorter.
  ROWJIT_DEVICE Key sort() {
    const u32 count = shared_.count < Plan::capacity ? shared_.count : Plan::capacity;
    count <= threads&& count <= 256 ? sort_by_counting(count) : sort_bitonic(count);
    return thread_ < count ? keys_[thread_] : Key{};
  }

  // Few keys find their places sooner by counting their betters than through a barrier for each
  // step.
  ROWJIT_DEVICE void sort_by_counting(u32 count) {
    Key own;
    u32 betters = 0;
    if (thread_ < count) {
      own = keys_[thread_];
#pragma unroll 8
      for (u32 i = 0; i < count; ++i) betters += own < keys_[i] ? 1 : 0;
    }
    ptx::block_barrier();
    if (thread_ < count) keys_[betters] = own;
    ptx::block_barrier();
  }

  ROWJIT_DEVICE void sort_bitonic(u32 count) {
    u32 length = 2;
    while (length < count) length *= 2;
    for (u32 i = count + thread_; i < length; i += threads) keys_[i] = {};
    ptx::block_barrier();
#pragma unroll 1
    for (u32 run = 2; run <= length; run *= 2) {
#pragma unroll 1
      for (u32 distance = run / 2; distance > 0; distance /= 2) {
        for (u32 pair = thread_; pair < length / 2; pair += threads) {
          const u32 first = 2 * pair - (pair & (distance - 1));
          const Key a = keys_[first];
          const Key b = keys_[first + distance];
          if ((a < b) != ((first & run) == 0)) continue;
          keys_[first] = b;
          keys_[first + distance] = a;
        }
        ptx::block_barrier();
      }
    }
  }

  // Each block sends its best k to the first, which lists them against a bar found as above.
  ROWJIT_DEVICE Key merge_blocks(Key own) {
    const u32 rank = ptx::block_index() % Plan::cluster;
    Key* inbox = keys_ + Plan::capacity;
    ptx::cluster_wait();
    if (thread_ < k) {
      Key& slot = inbox[rank * k + thread_];
      ptx::store_to_peer(0, slot.low, own.low, shared_.arrivals);
      ptx::store_to_peer(0, slot.order, own.order, shared_.arrivals);
    }
    if (rank != 0) return {};
    if (thread_ == 0) {
      shared_.count = 0;
      ptx::mbarrier_expect(shared_.arrivals, Plan::cluster * k * sizeof(Key));
    }
    ptx::block_barrier();
    ptx::mbarrier_wait(shared_.arrivals, 0);
    const u32 reached = inbox[thread_ % Plan::cluster * k + (k - 1) / Plan::cluster].order;
    raise_bar_to({0, ~ptx::warp_max(~reached)});
    for (u32 i = thread_; i < Plan::cluster * k; i += threads) offer(inbox[i]);
    ptx::block_barrier();
    return sort();
  }

  const u32 thread_ = ptx::thread_index();
  Shared& shared_ = ptx::shared<Shared>();
  Key* const keys_ = static_cast<Key*>(ptx::dynamic_shared());
  Key bar_{1, 0};  // what reaches it may win
  u32 own_best_ = 0;
};

}  // namespace rowjit::device
