#include "common/allocations.hpp"

#include <cstdlib>
#include <new>

namespace rowjit::testing {

std::atomic<long> allocations = 0;
std::atomic<long> failing_allocation = -1;
void (*fail_allocation)() = nullptr;

}  // namespace rowjit::testing

void* operator new(std::size_t bytes) {
  using namespace rowjit::testing;
  if (allocations++ == failing_allocation) fail_allocation();
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
