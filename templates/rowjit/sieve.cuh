// Top-k of a row of any length, in a time that hardly depends on its values.
//
// The k best elements lie in the k groups of columns whose maxima are the best. So one read of the
// row leaves each group's maximum in shared memory, and a radix select keeps k groups. Those are
// read again, from L2, as smaller groups, and so on down to single elements. Groups stay in the
// order of their columns, so the lower column wins a tie.
#pragma once

#include "rowjit/radix_select.cuh"
#include "rowjit/sort.cuh"
#include "rowjit/spread.cuh"
#include "rowjit/topk.cuh"
#include "rowjit/twice_seen.cuh"

namespace rowjit::device {

ROWJIT_DEVICE constexpr u32 power_of_two_within(u32 limit) {
  return limit == 1 ? 1 : 2 * power_of_two_within(limit / 2);
}

// The first groups have `FirstGroup` columns, and each that is kept splits into `FanOut`. Both are
// powers of two. The maxima lie in dynamic shared memory, from `Offset` bytes on.
template <u32 FirstGroup, u32 FanOut, u32 Offset>
struct Meshes {
  static constexpr u32 first_group = FirstGroup;
  static constexpr u32 fan_out = FanOut;
  static constexpr u32 offset = Offset;
};

// `values(slot)` gives the row at any columns. Every thread of the row must construct it and call
// `weigh_row`, and the first block's threads then `select`. It may be asked for fewer than `K`.
template <u32 K, bool Smallest, class Mesh, class Plan, class Values>
class Sieve {
 public:
  ROWJIT_DEVICE Sieve(const Row<Plan>& row, Values values, u32 k = K)
      : k_(k),
        row_(row.index()),
        values_(values),
        shift_((width - row.tile().head) % width),
        body_(row.tile().head + shift_),
        body_length_(row.tile().body_vectors() * width) {
    RadixSelect<threads>::open();
    if constexpr (Layout<Plan>::loose_per_thread > 0) {
      const Tile<Plan> tile = row.tile();
      if (thread_ >= tile.loose_count()) return;
      const u32 column = tile.loose_column(thread_);
      loose_ = {column + shift_, orders_at<1>(PickedSlot<Plan>{{row_, column, 0}}).element[0]};
    }
  }

  // True in the block that is to go on.
  ROWJIT_DEVICE bool weigh_row() {
    if constexpr (Plan::cluster == 1) {
      weigh<Mesh::first_group, width>(
          first_count, {thread_, threads}, FirstStarts{}, [] {}, keeper());
    } else {
      u64& arrivals = ptx::shared<Arrivals>().barrier;
      if (thread_ == 0) ptx::mbarrier_init(arrivals);
      ptx::cluster_arrive();
      weigh<Mesh::first_group, width>(
          first_count, {Seat<Plan>::thread(), threads * Plan::cluster}, FirstStarts{},
          [] { ptx::cluster_wait(); },
          [&](u32 group, u32 order) { ptx::store_to_peer(0, maxima_[group], order, arrivals); });
      if (Seat<Plan>::thread() >= threads) return false;
      if (thread_ == 0) ptx::mbarrier_expect(arrivals, first_count * sizeof(u32));
      ptx::mbarrier_wait(arrivals, 0);
    }
    return true;
  }

  // The same for a spread row: one launch leaves the maxima in scratch, and the next goes on.
  ROWJIT_DEVICE bool weigh_row(const Steps& steps) {
    u32* const posted = steps.states + ptx::block_index() * first_count;
    if (steps.step == 0) {
      weigh<Mesh::first_group, width>(
          first_count, {ptx::part_index() * threads + thread_, ptx::part_count() * threads},
          FirstStarts{}, [] {}, [&](u32 group, u32 order) { posted[group] = order; });
      return false;
    }
    using Four = Packed<f32, 4>;
#pragma unroll 8
    for (u32 i = thread_; i < first_count / 4; i += threads)
      reinterpret_cast<Four*>(maxima_)[i] = reinterpret_cast<const Four*>(posted)[i];
    return true;
  }

  // Leaves the winners from the best down, or else in the order of their columns.
  template <bool Sorted, class Winners>
  ROWJIT_DEVICE void select(const Winners& winners) {
    kept_ = &winners[0].key;
    narrow<Mesh::first_group, 0>();
    if constexpr (Sorted) sort_keys<threads>(kept_, k_);
  }

 private:
  using Order = Winner<Smallest>;

  static constexpr u32 threads = Plan::threads_per_row;
  static constexpr u32 width = Plan::vector_width;
  static constexpr u32 in_flight = power_of_two_within(Plan::vectors_per_thread);

  // The select takes four maxima at a time, and a vector may give eight.
  static ROWJIT_DEVICE constexpr u32 padded(u32 count) { return (count + 7) / 8 * 8; }

  // src/plan/sieve.cpp has its host twin.
  static constexpr u32 first_count =
      padded((Plan::cols + (Plan::shifted ? width - 1 : 0) - 1) / Mesh::first_group + 1);

  struct FirstStarts {
    ROWJIT_DEVICE u32 operator()(u32 group) const { return group * Mesh::first_group; }
  };

  struct Arrivals {
    u64 barrier;
  };

  struct Workers {
    u32 own;
    u32 count;
  };

  // The orders of a slot's elements, or with a `Count` of 1 that of their best.
  template <u32 Count, class At>
  ROWJIT_DEVICE Vec<u32, Count> orders_at(const At& at) const {
    const auto values = Order::oriented(values_(at));
    if constexpr (Count == 1) {
      return {Order::order_of(Order::best_of(values))};
    } else {
      return map([](float value) { return Order::order_of(value); }, values);
    }
  }

  // Calls `take(i, orders)` for each of `Slots` places, with zeros outside the body.
  template <u32 Width, u32 Count, u32 Slots, class PlaceOf, class Take>
  ROWJIT_DEVICE void read_body(PlaceOf place_of, Take take) const {
    if (Layout<Plan>::least_vectors == 0 && body_length_ == 0) return;
    const auto is_inside = [&](u32 i) { return place_of(i) - body_ < body_length_; };
    typename TwiceSeenSlot<Plan, Width>::Memory memories[Slots];
    const auto slot = [&](u32 i, bool is_again) {
      const u32 column = (is_inside(i) ? place_of(i) : body_) - shift_;
      return TwiceSeenSlot<Plan, Width>{{{row_, column, 0}}, memories[i], is_again};
    };
#pragma unroll
    for (u32 i = 0; i < Slots; ++i) values_(slot(i, false));
    Tile<Plan>::loaded();
#pragma unroll
    for (u32 i = 0; i < Slots; ++i)
      take(i, where(is_inside(i), orders_at<Count>(slot(i, true)), 0U));
  }

  ROWJIT_DEVICE auto keeper() const {
    return [this](u32 group, u32 order) { maxima_[group] = order; };
  }

  // Calls `put(group, order)` with the best of each of `count` groups, and `prepare` before the
  // first. A team of neighbouring lanes takes a group, or a vector of groups of one element.
  template <u32 Group, u32 Widest, class StartOf, class Prepare, class Put>
  ROWJIT_DEVICE void weigh(u32 count, Workers workers, StartOf start_of, Prepare prepare,
                           Put put) const {
    constexpr u32 w = Group == 1 ? Widest : smaller(Group, Widest);
    constexpr u32 per_team = Group == 1 ? w : 1;
    constexpr u32 vectors = Group * per_team / w;
    constexpr u32 lanes = vectors < 64 ? smaller(8, vectors) : smaller(warp_size, vectors / 4);
    constexpr u32 run = smaller(vectors / lanes, in_flight);
    constexpr u32 batch = in_flight / run;
    const u32 lane = workers.own % lanes;
    const u32 teams = workers.count / lanes;
#pragma unroll 1
    for (u32 first = 0; first * per_team < count; first += batch * teams) {
      const auto group_of = [&](u32 i) {
        return (first + i * teams + workers.own / lanes) * per_team;
      };
      u32 start[batch];
      Vec<u32, per_team> best[batch]{};
#pragma unroll
      for (u32 i = 0; i < batch; ++i) start[i] = start_of(smaller(count - per_team, group_of(i)));
#pragma unroll 1
      for (u32 vector = 0; vector < vectors; vector += run * lanes) {
        read_body<w, per_team, batch * run>(
            [&](u32 i) { return start[i / run] + (vector + i % run * lanes + lane) * w; },
            [&](u32 i, auto orders) { best[i / run] = map(larger, best[i / run], orders); });
      }
      if (first == 0) prepare();
#pragma unroll
      for (u32 i = 0; i < batch; ++i) {
        best[i].element[0] = best_of_team<lanes>(best[i].element[0]);
        if (lane != 0 || group_of(i) >= count) continue;
#pragma unroll
        for (u32 j = 0; j < per_team; ++j) put(group_of(i) + j, best[i].element[j]);
      }
    }
  }

  static ROWJIT_DEVICE u32 larger(u32 a, u32 b) { return a < b ? b : a; }

  template <u32 Lanes>
  static ROWJIT_DEVICE u32 best_of_team(u32 order) {
    if constexpr (Lanes == warp_size) return ptx::warp_max(order);
#pragma unroll
    for (u32 distance = Lanes / 2; distance > 0; distance /= 2)
      order = larger(order, ptx::shuffle_xor(order, distance));
    return order;
  }

  // From the maxima of groups of this size, `Split` of which make one that was kept. The first
  // groups have a `Split` of 0.
  template <u32 Group, u32 Split>
  ROWJIT_DEVICE void narrow() {
    const u32 count = Split == 0 ? first_count : padded(k_ * Split);
    add_loose<Group, Split>();
    if constexpr (Split == 0) range_ = RadixSelect<threads>::range_of(maxima_, count);
    RadixSelect<threads>::choose(k_, maxima_, count, range_,
                                 [&](u32 rank, u32 group) { kept_[rank].order = group; });
    name_kept<Group, Split>();
    if constexpr (Group > 1) {
      // Fewer than `K` may leave room to go straight to single elements.
      if constexpr (Split == 0 && Group > Mesh::fan_out && Group < K) {
        if (k_ <= K * Mesh::fan_out / Group) return look_closer<Group, Group>();
      }
      look_closer<Group, smaller(Group, Mesh::fan_out)>();
    }
  }

  template <u32 Group, u32 Split>
  ROWJIT_DEVICE void look_closer() {
    constexpr u32 finer = Group / Split;
    const auto start_of = [&](u32 group) {
      return group < k_ * Split ? number_of<Split>(group) * finer : body_ + body_length_;
    };
    weigh<finer, smaller(Group, width)>(
        padded(k_ * Split), {thread_, threads}, start_of, [] {}, keeper());
    narrow<finer, Split>();
  }

  // Among all of the row's groups of its size.
  template <u32 Split>
  ROWJIT_DEVICE u32 number_of(u32 group) const {
    if constexpr (Split == 0) {
      return group;
    } else {
      return kept_[group / Split].low * Split + group % Split;
    }
  }

  // A kept group's key holds its number in the row. An element gets its real key.
  template <u32 Group, u32 Split>
  ROWJIT_DEVICE void name_kept() {
    constexpr u32 each = (K - 1) / threads + 1;
    Key keys[each];
#pragma unroll
    for (u32 i = 0; i < each; ++i) {
      if (thread_ + i * threads >= k_) continue;
      const u32 group = kept_[thread_ + i * threads].order;
      const u32 number = number_of<Split>(group);
      keys[i] = Group == 1 ? Key::of(maxima_[group], number - shift_) : Key{number, 0};
    }
    ptx::block_barrier();
#pragma unroll
    for (u32 i = 0; i < each; ++i) {
      if (thread_ + i * threads < k_) kept_[thread_ + i * threads] = keys[i];
    }
    ptx::block_barrier();
  }

  // Each element before or after the body joins its group, if that is still there.
  template <u32 Group, u32 Split>
  ROWJIT_DEVICE void add_loose() {
    ptx::block_barrier();
    if constexpr (Layout<Plan>::loose_per_thread > 0) {
      u32 group = loose_.low / Group;
      bool is_there = loose_.order != 0;
      if constexpr (Split > 0) {
        u32 rank = 0;
        for (u32 left = k_; is_there && left > 1; left -= left / 2)
          rank += kept_[rank + left / 2].low <= group / Split ? left / 2 : 0;
        is_there = is_there && kept_[rank].low == group / Split;
        group = rank * Split + group % Split;
      }
      if (is_there) ptx::raise_shared(maxima_[group], loose_.order);
      ptx::block_barrier();
    }
  }

  const u32 k_;
  const RowIndex row_;
  Values values_;

  // Groups are counted in places, which are columns so shifted that the body's vectors are aligned.
  const u32 shift_;
  const u32 body_;
  const u32 body_length_;
  Key loose_;  // the place and the order of this thread's element outside the body

  const u32 thread_ = ptx::thread_index();
  u32* const maxima_ = static_cast<u32*>(ptx::dynamic_shared()) + Mesh::offset / 4;
  Key* kept_ = nullptr;
  RadixSelect<threads>::Range range_{};  // each level's winners lie within it
};

template <u32 K, bool Smallest, class Mesh, class Plan, class Values>
ROWJIT_DEVICE auto open_sieve(const Row<Plan>& row, Values values) {
  return Sieve<K, Smallest, Mesh, Plan, Values>(row, values);
}

}  // namespace rowjit::device
