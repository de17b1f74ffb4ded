// The planner's preferences. They come from measurement, so they are data, apart from its rules.
#pragma once

#include <cstdint>

namespace rowjit::detail {

// All of the row count that a plan depends on.
enum class Regime : std::uint8_t { many_rows, few_rows };

// Up to 64 rows, a block for each cannot fill the GPU. A few more are over within a wave or two of
// blocks if they are short, so the time of one block still matters more than their throughput.
// Where a row is one of a token's heads, a decode step has thousands.
constexpr Regime regime_of(std::int64_t rows, std::int64_t cols, bool are_heads = false) {
  const bool is_few = rows <= 64 || (rows <= (are_heads ? 4096 : 1024) && rows * cols <= 1 << 23);
  return is_few ? Regime::few_rows : Regime::many_rows;
}

enum class Access : std::uint8_t {
  read_once,   // nothing is needed after the exchange
  hold,        // the row waits in registers
  accumulate,  // and its block goes on to further rows, summing their columns
  read_again,  // it is too long for that
};

// What sets a program apart from the plain ones.
struct Traits {
  bool is_weighted = false;  // it has per-column inputs
  bool is_heavy = false;     // it does much arithmetic on several matrices, or sums realigned rows
  bool is_indexed = false;   // its rows share the entries of a table
  bool is_masking = false;   // it maps a long row, with only a repeated input beside it
  bool has_groups = false;   // that its threads reduce among themselves
  bool regroups = false;     // it reduces its groups several times in turn
};

struct Tuning {
  int thread_bytes;        // of the matrix inputs, that a thread has in flight
  int block_threads;       // at which a row spreads over a larger cluster
  int tiles_per_block;     // at which a streamed row does
  int short_row_block;     // threads in a block of several short rows
  int working_registers;   // for addresses, states and the vector at hand
  int holding_registers;   // up to which the per-column inputs are held with the row
  int prefetch_bytes;      // by which L2 runs ahead of the rows that are at work
  int fenced_with_margin;  // vectors between two fences, if their per-column inputs are shifted
};

// `row_bytes` counts all matrix inputs.
const Tuning& tuning_for(Access access, Regime regime, std::int64_t row_bytes, Traits traits);

}  // namespace rowjit::detail
