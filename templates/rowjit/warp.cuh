// The warp layer: states merged by shuffles.
#pragma once

#include "rowjit/thread.cuh"

namespace rowjit::device {

constexpr u32 warp_size = 32;

template <class State, class Shuffle>
ROWJIT_DEVICE State shuffle_state(State state, Shuffle shuffle) {
  auto words = Words<State>::of(state);
#pragma unroll
  for (u32 i = 0; i < words.count; ++i) words.word[i] = shuffle(words.word[i]);
  return words.state();
}

// Gives every lane the merged state of its group of `Lanes` lanes, a power of two. Lanes merge in
// different orders, and so may round differently. The whole warp must call this.
template <u32 Lanes, class Reduction, class State>
ROWJIT_DEVICE State warp_merge(const Reduction& reduction, State state) {
#pragma unroll
  for (u32 distance = Lanes / 2; distance > 0; distance /= 2) {
    state = reduction.merge(
        state, shuffle_state(state, [&](u32 word) { return ptx::shuffle_xor(word, distance); }));
  }
  return state;
}

// As warp_merge, but with one answer for all lanes of a group.
template <u32 Lanes, class Reduction, class State>
ROWJIT_DEVICE State warp_reduce(const Reduction& reduction, State state) {
  state = warp_merge<Lanes>(reduction, state);
  if constexpr (Lanes > 1 && !Reduction::commutes) {
    state = shuffle_state(state, [](u32 word) { return ptx::shuffle_first(word, Lanes); });
  }
  return state;
}

// Of the lanes before the caller. The whole warp must call this.
template <class Integer>
ROWJIT_DEVICE Integer warp_sum_before(Integer own) {
  Integer before = 0;
#pragma unroll
  for (u32 distance = 1; distance < warp_size; distance *= 2) {
    const Integer other =
        shuffle_state(own, [&](u32 word) { return ptx::shuffle_xor(word, distance); });
    before += (ptx::thread_index() & distance) != 0 ? other : 0;
    own += other;
  }
  return before;
}

// Merges in pairs, within one thread.
template <u32 Count, class Reduction, class State>
ROWJIT_DEVICE State merge_slots(const Reduction& reduction, const Words<State>* slots) {
  if constexpr (Count == 1) {
    return slots->state();
  } else {
    return reduction.merge(merge_slots<Count / 2>(reduction, slots),
                           merge_slots<Count - Count / 2>(reduction, slots + Count / 2));
  }
}

// Gives every lane the merge of `Count` states in shared memory, 32 at most.
// The whole warp must call this.
template <u32 Count, class Reduction, class State>
ROWJIT_DEVICE State warp_reduce_slots(const Reduction& reduction, const Words<State>* slots) {
  // A few cheap merges take less time than the shuffles that would share them out.
  if constexpr (Count <= 4 || (Count <= 16 && Words<State>::count == 1)) {
    return merge_slots<Count>(reduction, slots);
  } else {
    constexpr u32 lanes = Count > 16 ? 32 : Count > 8 ? 16 : Count > 4 ? 8 : Count > 2 ? 4 : Count;
    const u32 slot = ptx::thread_index() % lanes;
    return warp_reduce<lanes>(reduction, slot < Count ? slots[slot].state() : State{});
  }
}

}  // namespace rowjit::device
