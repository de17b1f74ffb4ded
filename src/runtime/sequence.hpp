// All the launches of a call, in order, for whatever runs them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <ranges>

#include "plan/domains.hpp"
#include "runtime/launches.hpp"
#include "runtime/spec.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {

enum class Step : std::uint8_t { before_rows, rows, after_rows };

struct Launch {
  Step step;
  std::uint32_t blocks;
  std::uint32_t threads;
  std::uint32_t cluster = 1;
  std::uint32_t shared_bytes = 0;
};

// Empty if the program has no such step.
inline const std::string& entry_of(const KernelSource& source, Step step) {
  if (step == Step::rows) return source.entry;
  return step == Step::before_rows ? source.before_rows : source.after_rows;
}

inline Launch row_launch(const Blueprint& blueprint, std::uint32_t blocks) {
  return {Step::rows, blocks, static_cast<std::uint32_t>(threads_per_block(blueprint.plan)),
          static_cast<std::uint32_t>(blueprint.plan.cluster),
          static_cast<std::uint32_t>(blueprint.dynamic_shared_bytes)};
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

// Calls `run(launch, parameters)` for each. `resident_clusters` is how many can run at once:
// blocks that sum columns stay until the rows are done, so there should be no more of them.
template <class Run>
void for_each_launch(const Blueprint& blueprint, const Binding& binding, int resident_clusters,
                     Run run) {
  const Plan& plan = blueprint.plan;
  const KernelSource& source = blueprint.source;
  for (const auto& [output, input] : blueprint.schedule.not_in_place) {
    require_apart(blueprint.schedule.program.name, binding, output, input);
  }
  SumsParameter sums{};
  if (blueprint.schedule.sums.any()) {
    sums = ScratchLayout(blueprint.schedule.sums, binding)
               .parameter(blueprint.schedule.program.name, binding.scratch(),
                          {std::int64_t{resident_clusters} * plan.rows_per_block,
                           plan.storage == Storage::registers ? plan.rows_per_block : 1,
                           has_one_head(blueprint.schedule, plan)});
    sums.kept.fill(1);
    auto size = sums.kept.begin();
    for (const RowAxis& axis : binding.axes() | std::views::reverse) {
      if (axis.is_kept) *size++ = static_cast<std::uint32_t>(axis.size);
    }
  }
  const auto blocks_for = [](std::int64_t count, std::int64_t each) {
    return static_cast<std::uint32_t>(divide_up(count, each));
  };
  const std::uint32_t small_threads = small_kernel_threads(blueprint.schedule.sums);
  const bool is_persistent = blueprint.schedule.sums.columns > 0;

  for (const Step step : {Step::before_rows, Step::rows}) {
    if (entry_of(source, step).empty()) continue;
    sums.rows_before = 0;
    for (Launches launches(binding, plan, &sums); launches.next();
         sums.rows_before += launches.rows()) {
      const std::uint32_t blocks = is_persistent
                                       ? blocks_for(sums.seats, plan.rows_per_block) * plan.cluster
                                       : launches.blocks();
      const Launch launch =
          step == Step::rows ? row_launch(blueprint, blocks) : Launch{step, 1, small_threads};
      if (launch.blocks > 0) run(launch, launches.parameters());
    }
  }
  if (source.after_rows.empty()) return;
  Launches first(binding, plan, &sums);
  first.next();
  run(Launch{Step::after_rows, blocks_after_rows(blueprint, binding, sums), small_threads},
      first.parameters());
}

}  // namespace rowjit::detail
