#include "plan/tuning.hpp"

#include <algorithm>
#include <array>

#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

struct Rule {
  Access access;
  Regime regime;
  bool Traits::*only_for;
  int up_to_bytes;
  Tuning tuning;
};

constexpr int mib = 1 << 20;
constexpr int any = 0;

constexpr bool Traits::*all = nullptr;
constexpr bool Traits::*weighted = &Traits::is_weighted;
constexpr bool Traits::*heavy = &Traits::is_heavy;
constexpr bool Traits::*indexed = &Traits::is_indexed;
constexpr bool Traits::*masking = &Traits::is_masking;
constexpr bool Traits::*grouping = &Traits::has_groups;
constexpr bool Traits::*regrouping = &Traits::regroups;

using enum Access;
constexpr Regime many = Regime::many_rows;
constexpr Regime few = Regime::few_rows;

// The first rule that matches holds. docs/performance.md tells how they are derived. The columns in
// braces are the members of Tuning.
// clang-format off
constexpr std::array rules{
  //   access      rows  only for   row bytes  bytes threads tiles short work hold prefetch fence
  // A row waits for its index and then for the entry, so more rows must be in flight.
  Rule{hold,       many, indexed,        512, {  64,   256,   1,  256,  48,  32, 2 * mib,  1}},
  // With no exchange to pay for, the shortest threads are the quickest.
  Rule{read_once,  many, masking,        any, {  40,   512,   1,  128,  32,   0, 2 * mib,  1}},
  // With two vectors, a thread keeps their values from one reduction to the next.
  Rule{read_once,  many, regrouping,     any, { 112,   128,   1,  128,  72,   0, 2 * mib,  1}},
  // Two vectors leave a thread room for their weight and bias.
  Rule{hold,       many, weighted,       512, {  32,   256,   1,  128,  48,  32, 2 * mib,  1}},
  // Where the issue slots are busy, fewer threads with more each spend fewer of them on
  // exchanges.
  Rule{hold,       many, heavy,     32 * kib, { 128,   128,   1,  128,  48,   0, 2 * mib,  1}},
  Rule{hold,       many, heavy,    256 * kib, { 256,   128,   1,  128,  40,   0, 2 * mib,  4}},
  Rule{hold,       many, heavy,          any, { 256,   256,   1,  128,  48,   0, 3 * mib,  1}},
  Rule{read_once,  many, heavy,          any, { 256,   128,   1,  128,  32,   0, 2 * mib,  1}},
  // And the arithmetic of one block must overlap the loads of another.
  Rule{accumulate, many, heavy,     32 * kib, { 128,   256,   1,  256,  64,  48,       0,  4}},
  Rule{accumulate, many, heavy,    384 * kib, { 224,   128,   1,  128,  72,   0,       0,  4}},
  Rule{accumulate, many, heavy,      1 * mib, { 192,   256,   1,  128,  72,   0,       0,  4}},

  // L2 should run just far enough ahead to hide memory's latency: at 8 MiB it drops rows before
  // their turn. Clusters wait longer in the exchange, so they need more in flight.
  Rule{hold,       many, all,        2 * kib, {  64,   256,   1,  128,  48,  32, 2 * mib,  1}},
  Rule{hold,       many, all,       32 * kib, {  64,   256,   1,  128,  48,   0, 2 * mib,  1}},
  Rule{hold,       many, all,      288 * kib, { 128,   256,   1,  128,  32,   0, 2 * mib,  1}},
  Rule{hold,       many, all,      896 * kib, { 128,   256,   1,  128,  32,   0, 3 * mib,  1}},
  Rule{hold,       many, all,            any, { 256,   256,   1,  128,  48,   0, 3 * mib,  1}},
  // One block with 64 KiB of rows on each SM. Several finish at different times, and leave more
  // partial sums.
  Rule{accumulate, many, all,      512 * kib, { 128,   512,   1,  512,  64,  48, 2 * mib,  1}},
  Rule{accumulate, many, all,        1 * mib, { 256,   256,   1,  128,  64,   0, 2 * mib,  1}},
  Rule{accumulate, many, all,            any, { 256,   512,   1,  128,  64,   0, 2 * mib,  1}},
  // Clusters cut long rows into pieces that even out the last wave of blocks.
  Rule{read_once,  many, all,            any, { 128,   256,   2,  128,  32,   0, 2 * mib,  1}},
  // With one block on an SM, few enough rows are at work that L2 still has them the second time.
  Rule{read_again, many, all,            any, { 128,  1024,   1,  128,  32,   0, 2 * mib,  1}},

  // Few rows cannot fill the GPU, so each takes as many threads as it can keep busy.
  Rule{hold,       few,  all,            256, {  16,   256,   1,  128,  48,  48, 2 * mib,  1}},
  Rule{hold,       few,  all,            512, {  32,   256,   1,  128,  48,  48, 2 * mib,  1}},
  Rule{hold,       few,  all,        2 * kib, {  16,   256,   1,  128,  48,  48, 2 * mib,  1}},
  Rule{hold,       few,  all,        8 * kib, {  32,   256,   1,  128,  40,  48, 2 * mib,  1}},
  // Groups add their shuffles to each vector's time.
  Rule{hold,       few,  grouping,  32 * kib, {  32,   256,   1,  128,  40,  48, 2 * mib,  1}},
  Rule{hold,       few,  all,       64 * kib, {  64,   128,   1,  128,  40,  48, 2 * mib,  1}},
  Rule{hold,       few,  all,      320 * kib, {  64,   256,   1,  128,  32,  48, 2 * mib,  1}},
  Rule{hold,       few,  all,      896 * kib, { 128,   256,   1,  128,  32,   0, 2 * mib,  1}},
  Rule{hold,       few,  all,            any, { 256,   256,   1,  128,  48,   0, 3 * mib,  1}},
  Rule{accumulate, few,  all,        4 * kib, {  32,   256,   1,  512,  48,  48, 2 * mib,  1}},
  Rule{accumulate, few,  all,            any, {  64,   256,   1,  512,  64,  48, 2 * mib,  1}},
  Rule{read_once,  few,  all,       64 * kib, {  64,   128,   1,  128,  32,   0, 2 * mib,  1}},
  Rule{read_once,  few,  all,            any, {  64,   256,   1,  128,  32,   0, 2 * mib,  1}},
  Rule{read_again, few,  all,            any, { 128,  1024,   1,  128,  32,   0, 2 * mib,  1}},
};
// clang-format on

}  // namespace

const Tuning& tuning_for(Access access, Regime regime, std::int64_t row_bytes, Traits traits) {
  const auto matches = [&](const Rule& rule) {
    return rule.access == access && rule.regime == regime &&
           (rule.only_for == all || traits.*rule.only_for) &&
           (rule.up_to_bytes == any || row_bytes <= rule.up_to_bytes);
  };
  return std::ranges::find_if(rules, matches)->tuning;
}

}  // namespace rowjit::detail
