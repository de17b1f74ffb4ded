// Finds where top-k or top-p cuts a row's order, exactly and with no sort.
//
// A probe counts what lies above an edge, and probes close in on the cut from both sides. Each also
// collects the elements between its edge and the upper one. Once those are few, every block gets
// them all and ranks them. The first edge is a guess from the spans' maxima, and often the last.
#pragma once

#include "rowjit/rounds.cuh"
#include "rowjit/spans.cuh"

namespace rowjit::device {

// What lies above an edge.
struct Tally {
  u64 mass = 0;
  u64 last = 0;  // the key of the least, inverted
  u32 count = 0;
  u32 collected = 0;
  u32 next = 0;  // the order of the largest value that is not above it
  u32 unused = 0;

  ROWJIT_DEVICE Tally of_warp() const {
    return {warp_sum(mass), warp_max(last), ptx::warp_sum(count), ptx::warp_sum(collected),
            ptx::warp_max(next)};
  }

  ROWJIT_DEVICE Key last_key() const { return __builtin_bit_cast(Key, ~last); }
  ROWJIT_DEVICE float next_value() const { return Key{0, next}.value(); }
};

// What the first read of a row has found.
struct Survey {
  Scale scale;
  float max;
  float least_max;  // of the spans that are not all -inf
};

// All of the row's threads must call each function.
template <class Plan, class Owner, class RowSpans>
class Cutoff {
 public:
  // One thread must call this, and a barrier of the whole row must follow.
  static ROWJIT_DEVICE void open() {
    shared().counters[0] = 0;
    if constexpr (Plan::cluster > 1) {
      Probes::open();
      ptx::mbarrier_init(shared().arrivals);
    }
  }

  ROWJIT_DEVICE Cutoff(const RowSpans& spans, Survey survey) : spans_(spans), survey_(survey) {}

  // The last of the first k elements above `floor`, or of all if they are fewer.
  ROWJIT_DEVICE Key by_count(Edge floor, u32 k) {
    return search<false>(floor, [&](const Tally& /*all*/) { return u64{k}; });
  }

  // The last above `floor` that has less than `wanted(tally above floor)` before it.
  template <class Wanted>
  ROWJIT_DEVICE Key by_mass(Edge floor, Wanted wanted) {
    return search<true>(floor, wanted);
  }

 private:
  using Probes = Rounds<Plan, Owner, Tally>;

  // Ranking so many takes about as long as a probe.
  static constexpr u32 room = 256;

  struct Shared {
    u64 arrivals;
    Key own[room];
    Key all[Plan::cluster > 1 ? room : 1];
    u64 masses[room];
    Key found;
    u32 counters[2];
  };

  struct Bound {
    Edge edge;
    Tally above;
  };

  static ROWJIT_DEVICE Shared& shared() { return ptx::shared<Shared>(); }

  // The cut lies below `high`, and once that has been probed, above `low`.
  template <bool ByMass, class Wanted>
  ROWJIT_DEVICE Key search(Edge floor, Wanted wanted_of) {
    const auto measure = [](const Tally& tally) { return ByMass ? tally.mass : tally.count; };
    Bound high{{survey_.max, 0}, {.next = Key::order_of(survey_.max)}};
    Bound low{floor, {}};
    u64 wanted = ByMass ? 0 : wanted_of(low.above);
#pragma unroll 1
    for (u32 attempt = 0;; ++attempt) {
      const Edge edge = next_edge(low, high, ByMass ? 0 : static_cast<u32>(wanted), attempt);
      const Tally above = probe<ByMass>(edge, high.edge);
      if (ByMass && attempt == 0) wanted = wanted_of(above);
      const bool is_low = edge.value == low.edge.value && edge.column == low.edge.column;
      if (is_low && measure(above) < wanted) return above.last_key();
      if (measure(above) < wanted) {
        high = {edge, above};
      } else if (above.collected > room) {
        low = {edge, above};
      } else {
        return rank<ByMass>(above, wanted - measure(high.above));
      }
    }
  }

  // Counts fall about exponentially as values rise. Where they do not, every other edge halves the
  // range, as all do with no `k` to aim at. Each leaves an element on both sides, so this ends.
  ROWJIT_DEVICE Edge next_edge(const Bound& low, const Bound& high, u32 k, u32 attempt) const {
    const bool is_guess = low.above.count == 0;
    const u32 passed = high.above.count;
    if (is_guess ? k == 0 || attempt > 1 : low.above.count - passed <= room) return low.edge;

    const float top = high.above.next_value();
    const float bottom = is_guess ? survey_.least_max : low.above.last_key().value();
    const bool are_tied = top == bottom;
    // About so many elements reach the least of the maxima, if they come in no order.
    const u32 guess = are_tied ? Plan::cols : smaller(6 * RowSpans::count, Plan::cols);
    const auto most = static_cast<float>((is_guess ? guess : low.above.count));
    const u32 lacking = k - passed;
    const auto aim = static_cast<float>(
        lacking > room * 3 / 4 ? k - room / 4 : k + smaller(lacking + 8, (room - lacking) / 2));
    if (is_guess && (aim >= most || bottom > top)) return low.edge;
    const bool halves = k == 0 || aim >= most || (attempt > 2 && attempt % 2 == 1);
    const auto least = static_cast<float>(passed + 1);

    Edge edge{top, 0};
    if (are_tied) {
      const u32 first = high.edge.value == top ? high.edge.column : 0;
      const u32 last = is_guess ? Plan::cols - 1 : static_cast<u32>(low.above.last_key().column());
      const float share = halves ? 0.5F : minimum(divide(aim - least, most - least), 1.0F);
      const float distance = times(static_cast<float>(last - first), share);
      edge.column = smaller(first + 1 + static_cast<u32>(to_integer(distance)), last);
    } else {
      const float share =
          halves ? 0.5F : divide(ptx::log2(divide(aim, least)), ptx::log2(divide(most, least)));
      const float value = fmaf(bottom, share, times(top, 1 - share));
      edge.value = value < top && value > bottom ? value : bottom;
    }
    const bool is_too_low = edge.value < low.edge.value ||
                            (edge.value == low.edge.value && edge.column > low.edge.column);
    return is_too_low ? low.edge : edge;
  }

  template <bool ByMass>
  ROWJIT_DEVICE Tally probe(Edge edge, Edge ceiling) {
    u32& counter = shared().counters[probed_ % 2];
    ++probed_;
    if (ptx::thread_index() == 0) shared().counters[probed_ % 2] = 0;
    Tally own;
    Edge last{infinity(), 0};
    float next = -infinity();
    u32 place = 0;
    const auto wants = [&](u32 turn) {
      const float max = spans_[turn].max;
      const bool reaches = edge.is_below(max, RowSpans::number_of(turn) * span_columns);
      if (!reaches) next = maximum(next, max);
      return reaches;
    };
    const auto visit = [&](const RowSpans::Share& share) {
      if (share.is_repeat) return;
      const float max = spans_[share.turn].max;
      u32 mass = 0;
#pragma unroll
      for (u32 i = 0; i < RowSpans::per_lane; ++i) {
        const float value = share.values.element[i];
        if (!share.is_above(edge, i)) {
          next = maximum(next, value);
          continue;
        }
        ++own.count;
        if (ByMass) mass += survey_.scale.in_span(value, max);
        if (value <= last.value) last = {value, share.column(i)};
        if (share.is_above(ceiling, i)) continue;
        ++own.collected;
        if (place < room) place = ptx::take_ticket(counter);
        if (place < room) shared().own[place] = Key::of(Key::order_of(value), share.column(i));
      }
      if constexpr (ByMass) {
        mass = ptx::warp_sum(mass);
        if (RowSpans::lane() == 0) own.mass += survey_.scale.in_row(mass, max, survey_.max);
      }
    };
    spans_.sweep(wants, visit, [](u32 /*turn*/) {});
    own.last = ~Key::of(Key::order_of(last.value), last.column).number();
    own.next = Key::order_of(next);
    return probes_.all_reduce(own.of_warp());
  }

  // What all blocks collected in the last probe.
  ROWJIT_DEVICE const Key* share_collected(u32 total) {
    if constexpr (Plan::cluster == 1) return shared().own;
    const u32 block = ptx::block_index() % Plan::cluster;
    const u32 first = probes_.of_blocks(block).collected;
    const u32 count = probes_.of_blocks(block + 1).collected - first;
    if (ptx::thread_index() == 0) ptx::mbarrier_expect(shared().arrivals, total * sizeof(Key));
#pragma unroll 1
    for (u32 i = ptx::thread_index(); i < count * Plan::cluster; i += Plan::threads_per_row) {
      const Key key = shared().own[i / Plan::cluster];
      Key& place = shared().all[first + i / Plan::cluster];
      ptx::store_to_peer(i % Plan::cluster, place.low, key.low, shared().arrivals);
      ptx::store_to_peer(i % Plan::cluster, place.order, key.order, shared().arrivals);
    }
    ptx::mbarrier_wait(shared().arrivals, shared_lists_++);
    return shared().all;
  }

  // The collected element that brings the count or the mass up to `wanted`. If their masses round
  // to less than their spans' did, that is the last.
  template <bool ByMass>
  ROWJIT_DEVICE Key rank(const Tally& above, u64 wanted) {
    const u32 total = above.collected;
    const Key* keys = share_collected(total);
    u64* masses = shared().masses;
    if constexpr (ByMass) {
      for (u32 i = ptx::thread_index(); i < total; i += Plan::threads_per_row)
        masses[i] = survey_.scale.in_row(1 << 23, keys[i].value(), survey_.max);
      if (ptx::thread_index() == 0) shared().found = above.last_key();
      ptx::block_barrier();
    }
#pragma unroll 1
    for (u32 i = ptx::thread_index(); i < total; i += Plan::threads_per_row) {
      const Key own = keys[i];
      u32 count = 0;
      u64 mass = 0;
#pragma unroll 8
      for (u32 j = 0; j < total; ++j) {
        count += own < keys[j] ? 1 : 0;
        if (ByMass) mass += own < keys[j] ? masses[j] : 0;
      }
      if (ByMass ? mass < wanted && mass + masses[i] >= wanted : count + 1 == wanted)
        shared().found = own;
    }
    ptx::block_barrier();
    return shared().found;
  }

  const RowSpans& spans_;
  const Survey survey_;
  Probes probes_;
  u32 probed_ = 0;
  u32 shared_lists_ = 0;
};

}  // namespace rowjit::device
