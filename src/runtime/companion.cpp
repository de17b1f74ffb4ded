#include "runtime/companion.hpp"

#include <algorithm>
#include <bit>

#include "codegen/strips.hpp"
#include "plan/alignment.hpp"
#include "plan/sieve.hpp"
#include "plan/vector_cost.hpp"
#include "runtime/scratch.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

// In a grid. These do not depend on the GPU, so neither do the bits. More would even out the last
// wave, but take longer to merge, and a slab's few threads for each row are slow at that.
constexpr std::int64_t reducing_blocks = 512;
constexpr std::int64_t reducing_slabs = 1024;
constexpr std::int64_t storing_blocks = 16384;

// In a team of a strip. They cover two sectors.
constexpr int least_lanes = 4;

// With more rows, a thread of a strip would wait for too many loads in turn.
constexpr std::int64_t most_rows_in_strips = 128;

std::size_t bytes_of_sums(const Blueprint& blueprint, const Binding& binding) {
  return ScratchLayout(blueprint.schedule.sums, binding).bytes();
}

std::int64_t state_bytes(const Schedule& schedule) {
  int bytes = 4;
  for (const Stage& stage : schedule.stages)
    bytes = std::max(bytes, state_bytes_of(schedule, stage));
  return bytes;
}

// For which scratch has room. It is below 1 if there is none.
std::int64_t most_parts(const Companion& companion, std::int64_t rows) {
  const auto& [schedule, plan] = companion;
  const std::int64_t room = (spread_scratch_bytes - vector_bytes) / rows;
  if (!plan.sieves()) return room / state_bytes(schedule) - std::ssize(schedule.stages);
  const Meshes meshes = meshes_for(schedule, plan, schedule.kept.front());
  if (meshes.first_count * 4 > room) return 0;
  // A warp takes at least a whole group.
  const std::int64_t share =
      std::max(std::int64_t{plan.threads_per_row} * plan.vectors_per_thread * plan.vector_width,
               plan.threads_per_row / warp_size * meshes.first_group);
  return divide_up(schedule.cols, share);
}

bool can_spread(const Blueprint& blueprint, const Binding& binding) {
  const Scratch scratch = binding.scratch();
  const Companion& companion = *blueprint.companion;
  // One block could pick an element that another has replaced.
  const bool races = !companion.schedule.inner_passes.empty() && find_in_place(binding);
  return has_huge_rows(binding) && scratch.data != nullptr &&
         reinterpret_cast<std::uintptr_t>(scratch.data) % vector_bytes == 0 &&
         scratch.bytes >= bytes_of_sums(blueprint, binding) + spread_scratch_bytes &&
         most_parts(companion, binding.rows()) > 0 && !races;
}

// Each part has as many tiles as the others, give or take the last.
std::uint32_t even_parts(std::int64_t tiles, std::int64_t wanted) {
  return static_cast<std::uint32_t>(
      divide_up(tiles, divide_up(tiles, std::max<std::int64_t>(wanted, 1))));
}

}  // namespace

bool has_huge_rows(const Binding& binding) {
  return binding.rows() > 0 &&
         are_huge(binding.rows(), binding.cols(), binding.operands().front().element_bytes,
                  binding.across_axis().has_value());
}

bool companion_serves(const Blueprint& blueprint, const Binding& binding) {
  if (!blueprint.companion || binding.rows() == 0) return false;
  const KernelPlan& plan = blueprint.companion->plan;
  // A Kernel takes all that its main plan does, which may be more.
  if (alignment_of(binding, plan.vector_width) > plan.alignment) return false;
  const bool suits_strips = binding.heads() == 1 && binding.rows() <= most_rows_in_strips &&
                            binding.axes().size() <= row_levels_of(*binding.operands()[0].operand);
  return (suits_strips || !plan.sums_in_strips) &&
         (!plan.is_spread || can_spread(blueprint, binding));
}

std::uint32_t cut_into_strips(const Binding& binding, const KernelPlan& plan,
                              StripsParameter& strips) {
  const int threads = threads_per_block(plan);
  const int width = strip_width(plan);
  const int lanes = width > 1 ? least_lanes : 2 * least_lanes;
  // A thread loads so many rows together.
  const int rows_per_team = binding.cols() > 16384 ? 4 : 2;
  const std::uint32_t most_teams = 1U << std::countr_zero<unsigned>(threads / lanes);
  strips.teams =
      std::min(std::bit_ceil(static_cast<std::uint32_t>(divide_up(binding.rows(), rows_per_team))),
               most_teams);
  strips.lanes = divisor_parameter(threads / strips.teams);
  const std::int64_t columns = std::int64_t{strips.lanes.size} * width;
  return static_cast<std::uint32_t>(divide_up(binding.cols(), columns * plan.cluster) *
                                    plan.cluster);
}

StepsParameter steps_for(const Blueprint& blueprint, const Binding& binding, std::uint32_t blocks) {
  const auto& [schedule, plan] = *blueprint.companion;
  const std::int64_t most = most_parts(*blueprint.companion, binding.rows());
  const std::int64_t wanted = (plan.in_slabs() ? reducing_slabs : reducing_blocks) / blocks;
  const auto stages = static_cast<std::uint32_t>(schedule.stages.size());
  const bool ends_in_merge = plan.sieves() || (schedule.epilogue.empty() && stages > 0);
  const std::size_t start =
      divide_up(bytes_of_sums(blueprint, binding), vector_bytes) * vector_bytes;
  return {static_cast<std::byte*>(binding.scratch().data) + start,
          static_cast<std::uint32_t>(state_bytes(schedule) / 4),
          stages,
          plan.sieves() ? static_cast<std::uint32_t>(std::min(most, storing_blocks))
                        : even_parts(plan.tiles, std::min(wanted, most)),
          0,
          2 * stages - (ends_in_merge ? 1 : 0)};
}

std::uint32_t parts_in(const StepsParameter& steps, const KernelPlan& plan, std::uint32_t blocks) {
  if (steps.step % 2 == 1) return 1;
  return steps.step < 2 * steps.stages ? steps.parts
                                       : even_parts(plan.tiles, storing_blocks / blocks);
}

}  // namespace rowjit::detail
