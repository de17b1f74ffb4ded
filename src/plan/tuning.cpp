#include "plan/tuning.hpp"

#include <algorithm>
#include <array>

namespace rowjit::detail {
namespace {

struct Rule {
  Access access;
  Regime regime;
  int up_to_bytes;
  Tuning tuning;
  bool Traits::*only_for = nullptr;
};

constexpr int kib = 1 << 10;
constexpr int mib = 1 << 20;
constexpr int any = 0;

constexpr Regime many = Regime::many_rows;
constexpr Regime few = Regime::few_rows;

// The first rule that matches holds. docs/performance.md tells how they are derived. The numbers
// are the members of Tuning: bytes for a thread; threads, tiles and short rows' threads for a
// block; working and holding registers; bytes to prefetch; vectors between fences.
constexpr std::array rules{
    // Two vectors leave a thread room for their weight and bias.
    Rule{Access::hold, many, 512, {32, 256, 1, 128, 48, 32, 2 * mib}, &Traits::is_weighted},
    // Where the issue slots are busy, fewer threads with more each spend fewer of them on
    // exchanges.
    Rule{Access::hold, many, 32 * kib, {128, 128, 1, 128, 48}, &Traits::is_heavy},
    Rule{Access::hold, many, 256 * kib, {256, 128, 1, 128, 40, 0, 2 * mib, 4}, &Traits::is_heavy},
    Rule{Access::hold, many, any, {256, 256, 1, 128, 48, 0, 3 * mib}, &Traits::is_heavy},
    Rule{Access::read_once, many, any, {256, 128, 1, 128, 32}, &Traits::is_heavy},
    // And the arithmetic of one block must overlap the loads of another.
    Rule{Access::accumulate, many, 32 * kib, {128, 256, 1, 256, 64, 48, 0, 4}, &Traits::is_heavy},
    Rule{Access::accumulate, many, 384 * kib, {224, 128, 1, 128, 72, 0, 0, 4}, &Traits::is_heavy},
    Rule{Access::accumulate, many, 1 * mib, {192, 256, 1, 128, 72, 0, 0, 4}, &Traits::is_heavy},

    // L2 should run just far enough ahead to hide memory's latency: at 8 MiB it drops rows before
    // their turn. Clusters wait longer in the exchange, so they need more in flight.
    Rule{Access::hold, many, 2 * kib, {64, 256, 1, 128, 48, 32, 2 * mib}},
    Rule{Access::hold, many, 32 * kib, {64, 256, 1, 128, 48, 0, 2 * mib}},
    Rule{Access::hold, many, 288 * kib, {128, 256, 1, 128, 32, 0, 2 * mib}},
    Rule{Access::hold, many, 896 * kib, {128, 256, 1, 128, 32, 0, 3 * mib}},
    Rule{Access::hold, many, any, {256, 256, 1, 128, 48, 0, 3 * mib}},
    // One block with 64 KiB of rows on each SM. Several finish at different times, and leave more
    // partial sums.
    Rule{Access::accumulate, many, 512 * kib, {128, 512, 1, 512, 64, 48}},
    Rule{Access::accumulate, many, 1 * mib, {256, 256, 1, 128, 64}},
    Rule{Access::accumulate, many, any, {256, 512, 1, 128, 64}},
    // Clusters cut long rows into pieces that even out the last wave of blocks.
    Rule{Access::read_once, many, any, {128, 256, 2, 128, 32}},
    // With one block on an SM, few enough rows are at work that L2 still has them the second time.
    Rule{Access::read_again, many, any, {128, 1024, 1, 128, 32}},

    // Few rows cannot fill the GPU, so each takes as many threads as it can keep busy.
    Rule{Access::hold, few, 512, {32, 256, 1, 128, 48, 48}},
    Rule{Access::hold, few, 2 * kib, {16, 256, 1, 128, 48, 48}},
    Rule{Access::hold, few, 8 * kib, {32, 256, 1, 128, 40, 48}},
    Rule{Access::hold, few, 64 * kib, {64, 128, 1, 128, 40, 48}},
    Rule{Access::hold, few, 320 * kib, {64, 256, 1, 128, 32, 48}},
    Rule{Access::hold, few, 896 * kib, {128, 256, 1, 128, 32}},
    Rule{Access::hold, few, any, {256, 256, 1, 128, 48, 0, 3 * mib}},
    Rule{Access::accumulate, few, 4 * kib, {32, 256, 1, 512, 48, 48}},
    Rule{Access::accumulate, few, any, {64, 256, 1, 512, 64, 48}},
    Rule{Access::read_once, few, 64 * kib, {64, 128, 1, 128, 32}},
    Rule{Access::read_once, few, any, {64, 256, 1, 128, 32}},
    Rule{Access::read_again, few, any, {128, 1024, 1, 128, 32}},
};

}  // namespace

const Tuning& tuning_for(Access access, Regime regime, std::int64_t row_bytes, Traits traits) {
  const auto matches = [&](const Rule& rule) {
    return rule.access == access && rule.regime == regime &&
           (rule.only_for == nullptr || traits.*rule.only_for) &&
           (rule.up_to_bytes == any || row_bytes <= rule.up_to_bytes);
  };
  return std::ranges::find_if(rules, matches)->tuning;
}

}  // namespace rowjit::detail
