#include "plan/target.hpp"

#include <algorithm>
#include <array>

#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

constexpr std::array targets{
    Target{.name = "sm_80",
           .compute_capability = 80,
           .oldest_nvrtc = 12040,
           .max_cluster = 1,
           .threads_per_sm = 2048,
           .blocks_per_sm = 32,
           .shared_bytes_per_sm = 144 << 10},
    Target{.name = "sm_86",
           .compute_capability = 86,
           .oldest_nvrtc = 12040,
           .max_cluster = 1,
           .threads_per_sm = 1536,
           .blocks_per_sm = 16,
           .shared_bytes_per_sm = 84 << 10},
    Target{.name = "sm_89",
           .compute_capability = 89,
           .oldest_nvrtc = 12040,
           .max_cluster = 1,
           .threads_per_sm = 1536,
           .blocks_per_sm = 24,
           .shared_bytes_per_sm = 84 << 10},
    Target{.name = "sm_90a",
           .compute_capability = 90,
           .oldest_nvrtc = 12040,
           .max_cluster = 16,
           .threads_per_sm = 2048,
           .blocks_per_sm = 32,
           .shared_bytes_per_sm = 208 << 10},
    Target{.name = "sm_100",
           .compute_capability = 100,
           .oldest_nvrtc = 12080,
           .max_cluster = 16,
           .threads_per_sm = 2048,
           .blocks_per_sm = 32,
           .shared_bytes_per_sm = 208 << 10},
    Target{.name = "sm_120",
           .compute_capability = 120,
           .oldest_nvrtc = 12080,
           .max_cluster = 8,
           .threads_per_sm = 1536,
           .blocks_per_sm = 24,
           .shared_bytes_per_sm = 84 << 10},
};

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

std::span<const Target> all_targets() { return targets; }

const Target& default_target() { return *target_for(90); }

const Target* target_for(int compute_capability) {
  const Target* newest = nullptr;
  for (const Target& target : targets)
    newest = target.runs_on(compute_capability) ? &target : newest;
  return newest;
}

const Target& find_target(std::string_view name) {
  for (const Target& target : targets) {
    if (target.name == name) return target;
  }
  reject("unsupported architecture {}; choose from {}", quote(name), join(names_in(targets), ", "));
}

}  // namespace rowjit::detail
