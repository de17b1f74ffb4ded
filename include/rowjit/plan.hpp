// How a kernel spreads a row over the GPU.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowjit {

#pragma GCC visibility push(default)

// Where rows start in memory. A kernel for one class also takes the classes before it.
enum class Alignment : std::uint8_t {
  aligned,    // every row starts and ends on a vector boundary
  shifted,    // a row may start anywhere, but equally far off a boundary in every matrix
  unaligned,  // anything else
};

// Where a row waits while its reductions are exchanged.
enum class Storage : std::uint8_t {
  registers,  // loaded once
  streamed,   // each pass loads it tile by tile, from shared memory as far as that holds it
};

std::string_view name_of(Alignment alignment);
std::string_view name_of(Storage storage);

struct Plan {
  Alignment alignment = Alignment::aligned;
  Storage storage = Storage::registers;
  int vector_width = 1;        // elements in one access
  int vectors_per_thread = 1;  // in one tile
  int threads_per_row = 1;     // within one block
  int rows_per_block = 1;
  int cluster = 1;         // blocks that share a row
  int blocks_per_sm = 1;   // that the register budget leaves room for
  std::int64_t tiles = 1;  // in a row
  std::vector<std::string> reasons{};
};

// The parts of a plan that the caller fixes. The planner picks the rest around them.
struct PlanChoices {
  std::optional<Storage> storage{};
  std::optional<int> vector_width{};
  std::optional<int> vectors_per_thread{};
  std::optional<int> threads_per_row{};
  std::optional<int> rows_per_block{};
  std::optional<int> cluster{};
  std::optional<int> blocks_per_sm{};

  bool operator==(const PlanChoices&) const = default;
};

#pragma GCC visibility pop

}  // namespace rowjit
