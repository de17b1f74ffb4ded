// Finds where top-k or top-p cuts a row's order, exactly and with no sort.
//
// A probe counts what lies above an edge, and probes close in on the cut from both sides. Each also
// collects the elements between its edge and the upper one. Once those are few, every block gets
// them all and ranks them.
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

// All of the row's threads must call each function.
template <class Plan, class RowSpans>
class Cutoff {
 public:
  // A barrier of the whole row must follow.
  static ROWJIT_DEVICE void open() {
    if (ptx::thread_index() != 0) return;
    shared().counters[0] = 0;
    if constexpr (Plan::cluster > 1) {
      Probes::open();
      ptx::mbarrier_init(shared().arrivals);
    }
  }

  // The spans must have their summaries.
  ROWJIT_DEVICE Cutoff(const RowSpans& spans, Scale scale, float max)
      : spans_(spans), scale_(scale), max_(max) {}

  // The last of the first k elements above `floor`, or of all if they are fewer.
  ROWJIT_DEVICE Key by_count(Edge floor, u32 k) {
    return search<false>(floor, [&](u64 /*all*/) { return u64{k}; });
  }

  // The last above `floor` that has less than `wanted(mass above floor)` before it.
  template <class Wanted>
  ROWJIT_DEVICE Key by_mass(Edge floor, Wanted wanted) {
    return search<true>(floor, wanted);
  }

 private:
  using Probes = Rounds<Plan, 1, Cutoff, Tally>;

  // Ranking so many takes about as long as a probe.
  static constexpr u32 room = 256;

  struct Shared {
    u64 arrivals;
    Key own[room];
    Key all[Plan::cluster > 1 ? room : 1];
    u64 masses[room];
    Words<Tally> of_warp[Plan::threads_per_row / warp_size];
    Key found;
    u32 counters[2];
  };

  struct Bound {
    Edge edge;
    Tally above;
  };

  static ROWJIT_DEVICE Shared& shared() { return ptx::shared<Shared>(); }

  // The cut lies between `low` and `high`.
  template <bool ByMass, class Wanted>
  ROWJIT_DEVICE Key search(Edge floor, Wanted wanted_of) {
    const auto measure = [](const Tally& tally) { return ByMass ? tally.mass : tally.count; };
    Bound high{{max_, 0}, {.next = Key::order_of(max_)}};
    Bound low{};
    Edge edge = floor;
    u64 wanted = 0;
#pragma unroll 1
    for (u32 attempt = 0;; ++attempt) {
      const Tally above = probe<ByMass>(edge, high.edge);
      if (attempt == 0) wanted = wanted_of(measure(above));
      if (measure(above) >= wanted) {
        if (above.collected <= room) return rank<ByMass>(above, wanted - measure(high.above));
        low = {edge, above};
      } else {
        if (attempt == 0) return above.last_key();
        high = {edge, above};
      }
      const u32 between = low.above.count - high.above.count;
      const float share = divide(static_cast<float>(wanted - measure(high.above)),
                                 static_cast<float>(measure(low.above) - measure(high.above)));
      const auto lacking = static_cast<u32>(times(share, static_cast<float>(between)));
      // Masses are in step with counts only in a narrow range.
      const bool halves = attempt > 2 ? attempt % 4 == 3 : ByMass;
      edge = between <= room ? low.edge : edge_between(low, high, lacking, halves);
    }
  }

  // Aims a little to one side of the cut, which is thought to be so many elements below `high`.
  // Counts fall about exponentially as values rise; where they do not, halving gets there. Either
  // narrows the range, so the search ends.
  static ROWJIT_DEVICE Edge edge_between(const Bound& low, const Bound& high, u32 lacking,
                                         bool halves) {
    const u32 passed = high.above.count;
    const u32 further = lacking > room * 3 / 4 ? lacking - room / 4 : (lacking + room) / 2;
    const auto aim = static_cast<float>(passed + further);
    const auto least = static_cast<float>(passed + 1);
    const auto most = static_cast<float>(low.above.count);
    const float top = high.above.next_value();
    const Edge bottom = Edge::before(low.above.last_key());
    if (top == bottom.value) {
      const u32 first = high.edge.value == top ? high.edge.column : 0;
      const float share = halves ? 0.5F : divide(aim - least, most - least);
      const float distance = times(static_cast<float>(bottom.column - first), share);
      return {top, smaller(first + 1 + static_cast<u32>(distance), bottom.column)};
    }
    const float share =
        halves ? 0.5F : divide(ptx::log2(divide(aim, least)), ptx::log2(divide(most, least)));
    const float value = fmaf(bottom.value, share, times(top, 1 - share));
    return {value < top && value > bottom.value ? value : bottom.value, 0};
  }

  template <bool ByMass>
  ROWJIT_DEVICE Tally probe(Edge edge, Edge ceiling) {
    u32& counter = shared().counters[probed_ % 2];
    ++probed_;
    if (ptx::thread_index() == 0) shared().counters[probed_ % 2] = 0;
    Tally own;
    Edge last{infinity(), 0};
    float next = -infinity();
    bool has_room = true;
    const auto wants = [&](u32 span) {
      if (!spans_.reaches(span, edge)) next = maximum(next, spans_[span].max);
      return spans_.reaches(span, edge);
    };
    const auto visit = [&](const RowSpans::Share& share) {
      if (share.is_repeat) return;
      const float max = spans_[share.span].max;
      u32 mass = 0;
      u32 collected = 0;  // a bit for each
#pragma unroll
      for (u32 i = 0; i < RowSpans::per_lane; ++i) {
        const float value = share.values.element[i];
        const bool is_above = share.is_above(edge, i);
        own.count += is_above ? 1 : 0;
        next = is_above ? next : maximum(next, value);
        last = is_above & (value <= last.value) ? Edge{value, share.column(i)} : last;
        if (ByMass) mass += scale_.in_span(is_above ? value : -infinity(), max);
        collected |= is_above & !share.is_above(ceiling, i) ? 1 << i : 0;
      }
      own.collected += ptx::count_bits(collected);
      if (collected != 0 && has_room) has_room = collect(share, collected, counter);
      if constexpr (ByMass) {
        mass = ptx::warp_sum(mass);
        if (RowSpans::lane() == 0) own.mass += scale_.in_row(max, max_, mass);
      }
    };
    // With more, this seldom-run code would set the whole kernel's need for registers.
    spans_.template sweep<2>(wants, visit);
    own.last = ~Key::of(Key::order_of(last.value), last.column).number();
    own.next = Key::order_of(next);
    own = own.of_warp();
    auto& of_warp = shared().of_warp;
    if (RowSpans::lane() == 0) of_warp[ptx::thread_index() / warp_size] = Words<Tally>::of(own);
    return probes_.all_reduce([&] {
      const u32 warp = RowSpans::lane();
      return (warp * warp_size < Plan::threads_per_row ? of_warp[warp].state() : Tally{}).of_warp();
    });
  }

  // False if there is no room for them.
  static ROWJIT_DEVICE bool collect(const RowSpans::Share& share, u32 bits, u32& counter) {
    u32 place = ptx::add_shared(counter, ptx::count_bits(bits));
    if (place + ptx::count_bits(bits) > room) return false;
#pragma unroll
    for (u32 i = 0; i < RowSpans::per_lane; ++i) {
      const Key key = Key::of(Key::order_of(share.values.element[i]), share.column(i));
      if ((bits >> i & 1) != 0) shared().own[place++] = key;
    }
    return true;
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
        masses[i] = scale_.in_row(keys[i].value(), max_);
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
  const Scale scale_;
  const float max_;
  Probes probes_;
  u32 probed_ = 0;
  u32 shared_lists_ = 0;
};

}  // namespace rowjit::device
