// Finds the k largest of some words in shared memory, eight bits at a time, with a block's threads.
#pragma once

#include "rowjit/packed.cuh"
#include "rowjit/warp.cuh"

namespace rowjit::device {

// The whole block must call each function, and pass a barrier before each `choose`.
template <u32 Threads>
class RadixSelect {
 public:
  static ROWJIT_DEVICE void open() {
    for (u32 bin = ptx::thread_index(); bin < bins; bin += Threads) shared().counts[bin] = 0;
  }

  struct Range {
    u32 least;
    u32 most;
  };

  // Of the words that are not 0. The high bits of floats tell few of them apart, so the passes
  // should start below those.
  static ROWJIT_DEVICE Range range_of(const u32* words, u32 count) {
    u32 most = 0;
    u32 negated_least = 0;
    for_each_word(words, ptx::thread_index(), count / 4, Threads, [&](u32 word, u32 /*index*/) {
      most = word > most ? word : most;
      negated_least = 0 - word > negated_least ? 0 - word : negated_least;
    });
    const Range of_warp{ptx::warp_max(negated_least), ptx::warp_max(most)};
    const u32 lane = ptx::thread_index() % warp_size;
    if (lane == 0) shared().ranges[ptx::thread_index() / warp_size] = of_warp;
    ptx::block_barrier();
    const Range each = shared().ranges[lane % (Threads / warp_size)];
    return {0 - ptx::warp_max(each.least), ptx::warp_max(each.most)};
  }

  // Calls `take(rank, index)` for each winner, where ranks go by index. Of equals, the first win.
  // `count` is a multiple of 4, and below 2^16. It ends with a barrier, and narrows `range`, which
  // must hold the winners, from below.
  template <class Take>
  static ROWJIT_DEVICE void choose(u32 k, const u32* words, u32 count, Range& range, Take take) {
    const Cut cut = find_cut(k, words, count, range);
    range.least = cut.least;
    const auto kind_of = [&](u32 word) {
      return word > cut.most ? 1 : word >= cut.least ? tie : 0;
    };

    // An odd number of fours for each thread keeps them on different banks.
    const u32 share = (count / 4 - 1) / Threads + 1;
    const u32 fours = share <= 2 ? share : share | 1;
    const u32 first = ptx::thread_index() * fours;
    const u32 end = first + fours < count / 4 ? first + fours : count / 4;
    u32 own = 0;
    for_each_word(words, first, end, 1, [&](u32 word, u32 /*index*/) { own += kind_of(word); });

    const u32 before = block_sum_before(own);
    u32 ties = before / tie;
    u32 rank = before % tie + (ties < cut.ties ? ties : cut.ties);
    if (own % tie != 0 || (own != 0 && ties < cut.ties)) {
      for_each_word(words, first, end, 1, [&](u32 word, u32 index) {
        if (word >= cut.least && (word > cut.most || ties++ < cut.ties)) take(rank++, index);
      });
    }
    ptx::block_barrier();
  }

 private:
  static constexpr u32 bins = 256;
  static constexpr u32 bins_per_lane = bins / warp_size;

  // One word counts the clear winners in its lower half, and the ties in its upper.
  static constexpr u32 tie = 1 << 16;

  // All words above this range win, and so many of those within it.
  struct Cut {
    u32 least;
    u32 most;
    u32 ties;
    u32 is_exact;  // the range holds no more than that
  };

  struct Shared {
    alignas(16) u32 counts[bins];
    alignas(16) Words<Cut> cut;
    u32 of_warp[warp_size];
    Range ranges[Threads / warp_size];
  };

  static ROWJIT_DEVICE Shared& shared() { return ptx::shared<Shared>(); }

  template <class Visit>
  static ROWJIT_DEVICE void for_each_word(const u32* words, u32 first, u32 end, u32 step,
                                          Visit visit) {
#pragma unroll 2
    for (u32 i = first; i < end; i += step) {
      const auto four = Packed<f32, 4>::load(reinterpret_cast<const f32*>(words) + 4 * i);
#pragma unroll
      for (u32 j = 0; j < 4; ++j) visit(four.bits.word[j], 4 * i + j);
    }
  }

  static ROWJIT_DEVICE Cut find_cut(u32 k, const u32* words, u32 count, Range range) {
    Cut cut{range.least, range.most, k, 0};
#pragma unroll 1
    while (cut.least != cut.most && cut.is_exact == 0) {
      const u32 shift = ptx::bit_width((cut.most - cut.least) / bins);
      for_each_word(words, ptx::thread_index(), count / 4, Threads, [&](u32 word, u32 /*index*/) {
        const u32 excess = word - cut.least;
        if (excess <= cut.most - cut.least) ptx::count_shared(shared().counts[excess >> shift]);
      });
      ptx::block_barrier();
      if (ptx::thread_index() < warp_size) post_narrower(cut, shift);
      ptx::block_barrier();
      cut = shared().cut.state();
    }
    return cut;
  }

  // Finds the bin that has the last winner, and empties them all. The first lane has the highest.
  static ROWJIT_DEVICE void post_narrower(Cut cut, u32 shift) {
    using Counts = Packed<f32, bins_per_lane>;
    const u32 lowest = bins - (ptx::thread_index() + 1) * bins_per_lane;
    auto* place = reinterpret_cast<f32*>(shared().counts + lowest);
    const auto counts = Counts::load(place).bits;
    Counts{}.store(place);
    u32 own = 0;
#pragma unroll
    for (const u32 count : counts.word) own += count;
    u32 above = warp_sum_before(own);
    if (above >= cut.ties || above + own < cut.ties) return;
    Cut narrower{};
#pragma unroll
    for (u32 i = bins_per_lane; i-- > 0; above += counts.word[i]) {
      const u32 least = cut.least + ((lowest + i) << shift);
      const u32 ties = cut.ties - above;
      if (above < cut.ties) narrower = {least, cut.most, ties, counts.word[i] == ties};
    }
    if ((cut.most - narrower.least) >> shift != 0)
      narrower.most = narrower.least + ((1U << shift) - 1);
    shared().cut = Words<Cut>::of(narrower);
  }

  static ROWJIT_DEVICE u32 block_sum_before(u32 own) {
    const u32 lane = ptx::thread_index() % warp_size;
    const u32 warp = ptx::thread_index() / warp_size;
    const u32 before = warp_sum_before(own);
    if (lane == warp_size - 1) shared().of_warp[warp] = before + own;
    ptx::block_barrier();
    return before + ptx::warp_sum(lane < warp ? shared().of_warp[lane] : 0);
  }
};

}  // namespace rowjit::device
