// A few huge rows, each over the whole GPU. Blocks beyond a cluster can only meet between launches,
// so the kernel runs once for each step, and the grid's second axis cuts the rows into parts:
//
//   step 2s      each block reduces its part for stage s, and leaves the state in scratch
//   step 2s + 1  one block for each row merges those, in the order of the parts
//   and then     each block stores its part of the outputs
#pragma once

#include "rowjit/exchange.cuh"

namespace rowjit::device {

// src/runtime/companion.hpp has its host twin.
struct Steps {
  u32* states;  // [stage, and then part][row][word]
  u32 state_words;
  u32 stages;
  u32 parts;  // of a step that reduces
  u32 step;
  u32 last_step;
};

template <class Plan, u32 Stage, class... Reductions>
class SpreadExchange {
 public:
  ROWJIT_DEVICE SpreadExchange(const Rows& rows, const Steps& steps) : rows_(rows), steps_(steps) {}

  ROWJIT_DEVICE bool is_reducing() const { return steps_.step == reducing_step; }

  // False if this launch has done its share.
  ROWJIT_DEVICE bool all_reduce(const Row<Plan>& row, Reductions&... reductions) {
    if (steps_.step > reducing_step + 1) {
      update_together([&](const Reduction&, State) { return of_row(row).state(); }, reductions...);
      return true;
    }
    if (!is_reducing()) {
      update_together([&](const Reduction& joined, State) { return merge_parts(row, joined); },
                      reductions...);
    }
    within_block_.all_reduce(reductions...);
    update_together([&](const Reduction&, State state) { return post(row, state); }, reductions...);
    return steps_.step == steps_.last_step;
  }

 private:
  using Reduction = Joined<Reductions...>::Reduction;
  using State = Reduction::State;

  static constexpr u32 reducing_step = 2 * (Stage - 1);

  ROWJIT_DEVICE Words<State>& slot(const Row<Plan>& row, u32 number) const {
    return *reinterpret_cast<Words<State>*>(steps_.states + (number * rows_.count + row.number()) *
                                                                steps_.state_words);
  }

  ROWJIT_DEVICE Words<State>& of_row(const Row<Plan>& row) const { return slot(row, Stage - 1); }

  // The stages take turns with these.
  ROWJIT_DEVICE Words<State>& of_part(const Row<Plan>& row, u32 part) const {
    return slot(row, steps_.stages + part);
  }

  ROWJIT_DEVICE State merge_parts(const Row<Plan>& row, const Reduction& reduction) const {
    State state{};
#pragma unroll 8
    for (u32 part = Seat<Plan>::thread(); part < steps_.parts; part += Plan::threads_per_row)
      state = reduction.merge(state, of_part(row, part).state());
    return state;
  }

  ROWJIT_DEVICE State post(const Row<Plan>& row, State state) const {
    if (Seat<Plan>::thread() == 0 && !row.is_spare()) {
      (is_reducing() ? of_part(row, ptx::part_index()) : of_row(row)) = Words<State>::of(state);
    }
    return state;
  }

  const Rows& rows_;
  const Steps& steps_;
  Exchange<Plan, Stage, Reductions...> within_block_;
};

}  // namespace rowjit::device
