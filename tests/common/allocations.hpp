// A test program that links allocations.cpp has its calls of operator new counted.
#pragma once

#include <atomic>

namespace rowjit::testing {

// On all threads.
extern std::atomic<long> allocations;

// The allocation with this number calls that function first, which may throw.
extern std::atomic<long> failing_allocation;
extern void (*fail_allocation)();

}  // namespace rowjit::testing
