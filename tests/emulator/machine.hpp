// Runs a grid on the CPU, a cluster at a time, with a fiber for each thread.
//
// It is as unfair as a GPU may be: a warp, and then a block, runs until it must wait, in a seeded
// random order. So a missing barrier reads garbage every time, and not once in a million launches.
#pragma once

#include <functional>

namespace rowjit::testing {

struct Grid {
  unsigned blocks;
  unsigned threads_per_block;
  unsigned cluster;
  unsigned shared_bytes = 0;
  unsigned parts = 1;  // its second axis
};

// Throws if the threads deadlock, or if one writes to a block that has not opened or has exited.
void emulate(const Grid& grid, const std::function<void()>& kernel);

}  // namespace rowjit::testing
