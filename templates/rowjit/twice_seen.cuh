// A slot for code that loads where it evaluates, and still wants many loads in flight.
#pragma once

#include "rowjit/tile.cuh"

namespace rowjit::device {

// The first look at it only loads its matrices, and the second works on them. So the loads of
// several slots can go out together, which ptxas would not arrange by itself.
template <class Plan, u32 Width>
struct TwiceSeenSlot : PickedSlot<Plan, Width> {
  static constexpr u32 room = 16;
  using Memory = u32[room];

  Memory& memory;
  bool is_again;
  u32 used = 0;

  using PickedSlot<Plan, Width>::load;

  template <class T>
  ROWJIT_DEVICE auto load(const Matrix<const T>& matrix) {
    auto packed = this->load_plainly(matrix);
#pragma unroll
    for (u32& word : packed.bits.word) {
      if (used == room) continue;
      if (!is_again) memory[used] = word;
      word = memory[used++];
    }
    return packed.unpack();
  }
};

}  // namespace rowjit::device
