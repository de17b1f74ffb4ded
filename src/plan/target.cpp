#include "plan/target.hpp"

#include <algorithm>
#include <array>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

constexpr std::array<Target, 1> targets{{
    {.name = "sm_90a",
     .compute_capability = 90,
     .max_cluster = 16,
     .registers_per_sm = 65536,
     .threads_per_sm = 2048,
     .blocks_per_sm = 32,
     .shared_bytes_per_sm = 208 << 10},
}};

// An SM's registers are split among four schedulers, and handed out eight to a thread at a time.
constexpr int schedulers = 4;
constexpr int register_step = 8;

}  // namespace

int Target::resident_blocks(int threads_per_block, int registers) const {
  int blocks = 0;
  while (register_budget(threads_per_block, blocks + 1) >= registers) ++blocks;
  return blocks;
}

int Target::register_budget(int threads_per_block, int blocks) const {
  if (blocks > blocks_per_sm || blocks * threads_per_block > threads_per_sm) return 0;
  const int warps = blocks * threads_per_block / warp_size;
  const int warps_per_scheduler = (warps + schedulers - 1) / schedulers;
  const int registers = registers_per_sm / (schedulers * warps_per_scheduler * warp_size);
  return std::min(registers / register_step * register_step, max_registers_per_thread);
}

const Target& default_target() { return targets.front(); }

const Target& find_target(std::string_view name) {
  for (const Target& target : targets) {
    if (target.name == name) return target;
  }
  reject("unsupported architecture {}; choose from {}", quote(name), join(names_in(targets), ", "));
}

}  // namespace rowjit::detail
