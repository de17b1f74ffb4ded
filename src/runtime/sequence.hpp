// All the launches of a call, in order, for whatever runs them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <ranges>

#include "plan/domains.hpp"
#include "runtime/companion.hpp"
#include "runtime/launches.hpp"
#include "runtime/scratch.hpp"
#include "runtime/spec.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {

enum class Step : std::uint8_t { before_rows, rows, after_rows, companion };

inline constexpr std::array all_steps{Step::before_rows, Step::rows, Step::after_rows,
                                      Step::companion};

struct Launch {
  Step step;
  std::uint32_t blocks;
  std::uint32_t threads;
  std::uint32_t cluster = 1;
  std::uint32_t shared_bytes = 0;
  std::uint32_t parts = 1;  // the grid's second axis
};

// Empty if the program has no such step.
inline const std::string& entry_of(const KernelSource& source, Step step) {
  if (step == Step::rows) return source.entry;
  if (step == Step::companion) return source.companion;
  return step == Step::before_rows ? source.before_rows : source.after_rows;
}

// Of the kernel for the rows or of its companion, with the usual shared memory.
inline Launch row_launch(const Blueprint& blueprint, Step step, std::uint32_t blocks) {
  const KernelPlan& plan = blueprint.plan_of(step == Step::companion);
  return {step, blocks, static_cast<std::uint32_t>(threads_per_block(plan)),
          static_cast<std::uint32_t>(plan.cluster),
          static_cast<std::uint32_t>(step == Step::companion ? blueprint.companion_shared_bytes
                                                             : blueprint.dynamic_shared_bytes)};
}

// Each sum of columns gets as many blocks as the longest needs.
inline std::uint32_t blocks_after_rows(const Blueprint& blueprint, const Binding& binding,
                                       const SumsParameter& sums) {
  const Schedule& schedule = blueprint.schedule;
  std::int64_t threads = 1;
  std::uint32_t count = 0;
  for (const Output& output : schedule.program.outputs) {
    if (schedule.program.nodes[output.value].axes != Extent::per_column) continue;
    const Domain& domain = *schedule.domain_of(output.value);
    const DomainPlan shape = plan_for(schedule, domain, blueprint.plan);
    const std::int64_t heads = binding.heads_of(output.operand);
    // As sum_piece_width in templates/rowjit/sums.cuh.
    const bool is_ranged = blueprint.plan.least_cols != 0;
    const bool has_loose =
        is_ranged ? blueprint.plan.is_piecewise() : domain.cols % shape.vector_width != 0;
    const std::int64_t pieces = heads * (is_ranged ? binding.cols() : domain.cols) /
                                (has_loose ? 1 : std::min(shape.vector_width, 4));
    threads = std::max(threads, pieces << lanes_log2_for(sums.partial_count * sums.heads /
                                                         std::max<std::int64_t>(heads, 1)));
    ++count;
  }
  return static_cast<std::uint32_t>(divide_up(threads, small_kernel_threads(schedule.sums))) *
         std::max(count, 1U);
}

// Blocks that sum columns stay until the rows are done, so there should be no more of them than can
// run at once.
inline SumsParameter sums_for(const Blueprint& blueprint, const Binding& binding,
                              std::int64_t resident_clusters) {
  const KernelPlan& plan = blueprint.plan;
  // A slab's cluster counts as one seat.
  const ScratchLayout::Seating seating =
      plan.in_slabs()
          ? ScratchLayout::Seating{std::clamp<std::int64_t>(binding.rows() / plan.rows_per_block, 1,
                                                            resident_clusters),
                                   1, false}
          : ScratchLayout::Seating{resident_clusters * plan.rows_per_block,
                                   plan.storage == Storage::registers ? plan.rows_per_block : 1,
                                   has_one_head(blueprint.schedule, plan)};
  SumsParameter sums = ScratchLayout(blueprint.schedule.sums, binding)
                           .parameter(blueprint.schedule.program.name, binding.scratch(), seating);
  sums.kept.fill(1);
  auto size = sums.kept.begin();
  for (const RowAxis& axis : binding.axes() | std::views::reverse) {
    if (axis.is_kept) *size++ = static_cast<std::uint32_t>(axis.size);
  }
  return sums;
}

// As templates/rowjit/totals.cuh tells.
template <class Run>
void launch_for_parts(const Blueprint& blueprint, Step step, const SumsParameter& sums,
                      Launches& launches, Run& run) {
  if (sums.parts_log2 == 0) return;
  run(Launch{.step = step,
             .blocks = 1,
             .threads = small_kernel_threads(blueprint.schedule.sums),
             .parts = 1U << sums.parts_log2},
      launches.parameters());
}

template <class Run>
void launch_rows(const Blueprint& blueprint, const Binding& binding, Step step, SumsParameter& sums,
                 Run& run) {
  const KernelPlan& plan = blueprint.plan;
  sums.rows_before = 0;
  for (Launches launches(binding, plan, {&sums}); launches.next();
       sums.rows_before += launches.rows()) {
    Launch launch = row_launch(blueprint, Step::rows, launches.blocks());
    if (plan.in_slabs()) launch.shared_bytes = launches.panel_bytes();
    if (blueprint.schedule.sums.columns > 0) {
      const std::int64_t seats_each = plan.in_slabs() ? 1 : plan.rows_per_block;
      launch.blocks = static_cast<std::uint32_t>(divide_up(sums.seats, seats_each)) * plan.cluster;
    }
    if (step == Step::before_rows) {
      launch_for_parts(blueprint, step, sums, launches, run);
      launch = {step, 1, small_kernel_threads(blueprint.schedule.sums)};
    }
    if (launch.blocks > 0) run(launch, launches.parameters());
  }
}

template <class Run>
void launch_companion(const Blueprint& blueprint, const Binding& binding, SumsParameter& sums,
                      Run& run) {
  const auto& [schedule, plan] = *blueprint.companion;
  StepsParameter steps{};
  StripsParameter strips{};
  sums.rows_before = 0;
  for (Launches launches(
           binding, plan,
           {schedule.sums.any() ? &sums : nullptr, plan.is_spread ? &steps : nullptr, &strips});
       launches.next(); sums.rows_before += launches.rows()) {
    Launch launch = row_launch(blueprint, Step::companion, launches.blocks());
    if (plan.in_slabs()) launch.shared_bytes = launches.panel_bytes();
    if (plan.sums_in_strips) {
      const std::uint32_t blocks = cut_into_strips(binding, plan, strips);
      // In a launch before the rows, they read the inputs before any is replaced. All of its
      // blocks take strips, since `first_block` is still 0.
      if (plan.is_spread || find_in_place(binding)) {
        run(row_launch(blueprint, Step::companion, blocks), launches.parameters());
      } else {
        launch.blocks += blocks;
      }
      strips.first_block = launches.blocks();
    }
    if (plan.is_spread) steps = steps_for(blueprint, binding, launch.blocks);
    // One that is not spread has only step 0.
    for (steps.step = 0; steps.step <= steps.last_step; ++steps.step) {
      if (plan.is_spread) launch.parts = parts_in(steps, plan, launch.blocks);
      run(launch, launches.parameters());
    }
  }
}

// Calls `run(launch, parameters)` for each. `resident_clusters` is how many can run at once.
template <class Run>
void for_each_launch(const Blueprint& blueprint, const Binding& binding, int resident_clusters,
                     Run run) {
  const Schedule& schedule = blueprint.schedule;
  for (const auto& [output, input] : schedule.not_in_place)
    require_apart(schedule.program.name, binding, output, input);
  SumsParameter sums{};
  if (schedule.sums.any()) sums = sums_for(blueprint, binding, resident_clusters);

  if (!blueprint.source.before_rows.empty())
    launch_rows(blueprint, binding, Step::before_rows, sums, run);
  if (blueprint.companion && companion_serves(blueprint, binding)) {
    launch_companion(blueprint, binding, sums, run);
    if (blueprint.companion->plan.sums_in_strips) return;
  } else {
    launch_rows(blueprint, binding, Step::rows, sums, run);
  }
  if (blueprint.source.after_rows.empty()) return;
  Launches first(binding, blueprint.plan, {&sums});
  first.next();
  if (schedule.sums.late > 0) launch_for_parts(blueprint, Step::after_rows, sums, first, run);
  run(Launch{Step::after_rows, blocks_after_rows(blueprint, binding, sums),
             small_kernel_threads(schedule.sums)},
      first.parameters());
}

}  // namespace rowjit::detail
