// Results that wait in shared memory, where any of a row's threads can get at any of them: those of
// groups of any size, a selection's winners, and the terms of a scatter.
#pragma once

#include "rowjit/row.cuh"
#include "rowjit/warp.cuh"

namespace rowjit::device {

// For a row's threads within a block. It orders their accesses to any memory.
template <class Plan>
ROWJIT_DEVICE void seat_barrier() {
  if constexpr (Plan::threads_per_row > warp_size) {
    ptx::block_barrier();
  } else {
    ptx::warp_barrier();
  }
}

// `Count` of T for each of a block's rows, from `Offset` bytes into its dynamic shared memory.
template <class Plan, class T, u32 Count, u32 Offset>
struct Kept {
  ROWJIT_DEVICE T& operator[](u32 index) const {
    T* all = reinterpret_cast<T*>(static_cast<char*>(ptx::dynamic_shared()) + Offset);
    return all[Seat<Plan>::place() * Count + index];
  }
};

// For each of a slot's columns, `read(Start + Step * (column / Repeat))`. What they share is one
// number.
template <u32 Start, u32 Step, u32 Repeat, class At, class Read>
ROWJIT_DEVICE auto fetch(const At& at, Read read) {
  const auto at_one = [&](i64 column) {
    return read(Start + Step * (static_cast<u32>(column) / Repeat));
  };
  if constexpr (Repeat > 1) {
    return at_one(at.column);
  } else {
    return map(at_one, at.columns());
  }
}

// A row's threads as teams of neighbouring lanes, each of which takes a group at a time. A lane
// should have at least `Share` of its `Items`.
template <class Plan, u32 Items, u32 Share>
struct Teams {
  static ROWJIT_DEVICE constexpr u32 most_lanes(u32 lanes) {
    return lanes == 1 || (lanes <= Plan::threads_per_row && lanes * Share <= Items)
               ? lanes
               : most_lanes(lanes / 2);
  }

  static constexpr u32 lanes = most_lanes(warp_size);
  static constexpr u32 count = Plan::threads_per_row / lanes;

  static ROWJIT_DEVICE u32 own() { return Seat<Plan>::thread_in_block() / lanes; }
  static ROWJIT_DEVICE u32 lane() { return ptx::thread_index() % lanes; }
};

// Leaves each group's state in `states`, which has room for at least one for each warp.
// `add(reduction, slot)` takes a vector. The whole block must call this.
template <u32 Group, class Plan, class States, class Reduction, class Add>
ROWJIT_DEVICE void reduce_groups(const Row<Plan>& row, const States& states, const Reduction& empty,
                                 Add add) {
  constexpr u32 width = Plan::vector_width;
  constexpr u32 groups = (Plan::cols - 1) / Group + 1;
  constexpr u32 vectors = (Group < Plan::cols ? Group : Plan::cols) / width;
  using Team = Teams<Plan, vectors, 3>;
  // Where there are more warps than groups, several share one.
  constexpr u32 shares =
      Team::lanes == warp_size && Team::count > groups ? Team::count / groups : 1;

#pragma unroll 1
  for (u32 first = 0; first < groups * shares; first += Team::count) {
    const u32 task = first + Team::own();
    const u32 start = task % groups * Group;
    Reduction own = empty;
#pragma unroll 4
    for (u32 i = task / groups * Team::lanes + Team::lane(); i < vectors;
         i += shares * Team::lanes) {
      const bool is_inside = Plan::cols % Group == 0 || i * width < Plan::cols - start;
      if (task < groups * shares && is_inside)
        add(own, PickedSlot<Plan, width>{{row.index(), start + i * width, 0}});
    }
    const auto state = warp_merge<Team::lanes>(empty, own.state);
    if (task < groups * shares && Team::lane() == 0) states[task] = state;
  }
  seat_barrier<Plan>();
  if constexpr (shares > 1) {
    const u32 group = Seat<Plan>::thread_in_block();
    for (u32 share = 1; share < shares && group < groups; ++share) {
      states[group] = empty.merge(states[group], states[share * groups + group]);
    }
    seat_barrier<Plan>();
  }
}

// A row of zeros, to which `Count` terms are added at their columns. The terms are sorted by column
// and then by their own order, so a sum has fixed bits.
template <class Plan, u32 Count, u32 Offset>
class Scattered {
 public:
  // `give(slot, take)` calls `take(value, column)` for one term. The whole block must call this.
  template <class Give>
  ROWJIT_DEVICE Scattered(const Row<Plan>& row, Give give) {
    const auto for_own_terms = [&](auto visit) {
#pragma unroll 1
      for (u32 i = Seat<Plan>::thread_in_block(); i < Count; i += Plan::threads_per_row) {
        give(PickedSlot<Plan>{{row.index(), i, 0}}, [&](auto value, auto column) {
          visit(i, element_of(value, 0), static_cast<u64>(element_of(column, 0)));
        });
      }
      seat_barrier<Plan>();
    };
    for_own_terms([&](u32 i, float value, u64 column) {
      cells_[i].unsorted = column >> 32 == 0 ? static_cast<u32>(column) : ~0U;
      if (are_few) cells_[i].value = value;
    });
    if constexpr (are_few) return;
    for_own_terms([&](u32 i, float value, u64 /*column*/) {
      const u32 own = cells_[i].unsorted;
      u32 rank = 0;
#pragma unroll 8
      for (u32 j = 0; j < Count; ++j)
        rank += (j < i ? cells_[j].unsorted <= own : cells_[j].unsorted < own) ? 1 : 0;
      cells_[rank].column = own;
      cells_[rank].value = value;
    });
  }

  ROWJIT_DEVICE float operator[](u32 column) const { return from<1>(column).element[0]; }

  template <class Other, u32 Width, bool Loose>
  ROWJIT_DEVICE Vec<float, Width> operator[](const Slot<Other, Width, Loose>& at) const {
    return from<Width>(static_cast<u32>(at.column));
  }

 private:
  // Looking at each of so few is quicker than sorting them.
  static constexpr bool are_few = Count <= 4;

  template <u32 Width>
  ROWJIT_DEVICE Vec<float, Width> from(u32 start) const {
    Vec<float, Width> sums{};
    const auto add = [&](u32 column, float value) {
      sums =
          sums + where(Columns<Width>::offsets() == static_cast<i32>(column - start), value, 0.0F);
    };
    if constexpr (are_few) {
#pragma unroll
      for (u32 i = 0; i < Count; ++i) add(cells_[i].unsorted, cells_[i].value);
      return sums;
    }
    u32 next = 0;
#pragma unroll
    for (u32 left = Count + 1; left > 1; left -= left / 2) {
      next += cells_[next + left / 2 - 1].column < start ? left / 2 : 0;
    }
#pragma unroll 1
    for (; next < Count && cells_[next].column - start < Width; ++next) {
      add(cells_[next].column, cells_[next].value);
    }
    return sums;
  }

  struct Cell {
    u32 unsorted;
    u32 column;
    float value;
  };

  static_assert(sizeof(Cell) == 12, "src/plan/shared_memory.cpp counts on this");

  Kept<Plan, Cell, Count, Offset> cells_;
};

}  // namespace rowjit::device
