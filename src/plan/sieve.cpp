#include "plan/sieve.hpp"

#include <algorithm>

#include "plan/domains.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

// A round's barriers and its wait for memory take about as long as choosing among so many maxima.
constexpr double maxima_per_round = 3000;

// No block has room for the maxima of more.
constexpr int most_fan_out = 1 << 16;

}  // namespace

Meshes meshes_for(const Schedule& schedule, const KernelPlan& plan, NodeId top) {
  const Node& node = schedule.program.nodes[top];
  const Domain& domain = *schedule.domain_of(node.arguments[0]);
  const DomainPlan shape = plan_for(schedule, domain, plan);
  const std::int64_t k = node.as<action::Top>().k;
  const std::int64_t places = domain.cols + (shape.is_shifted ? shape.vector_width - 1 : 0);
  const auto padded = [](std::int64_t count) { return divide_up(count, 8) * 8; };

  Meshes best{};
  double least_cost = infinity;
  for (std::int64_t group = 1; group <= 2 * std::max(places, std::int64_t{8}); group *= 2) {
    const std::int64_t count = padded(divide_up(places, group));
    if (count < k) break;
    for (int fan_out = 2; fan_out <= std::clamp<std::int64_t>(group, 2, most_fan_out);
         fan_out *= 2) {
      Meshes meshes{group, fan_out, count, count};
      // Groups narrower than a vector take more loads.
      auto cost = static_cast<double>(group > 1 && group < shape.vector_width ? 2 * count : count);
      for (std::int64_t kept = group; kept > 1; kept /= fan_out) {
        const std::int64_t maxima = padded(k * std::min<std::int64_t>(kept, fan_out));
        meshes.most_maxima = std::max(meshes.most_maxima, maxima);
        // Reading an element again costs about a quarter of what a maximum does.
        const std::int64_t reads = k * kept / 4;
        cost += maxima_per_round + static_cast<double>(maxima + reads);
      }
      // If none fits, the smallest tells how much room is lacking.
      cost += 1e6 * static_cast<double>(
                        std::max<std::int64_t>(0, meshes.most_maxima - plan.room_for_maxima));
      if (cost >= least_cost) continue;
      least_cost = cost;
      best = meshes;
    }
  }
  return best;
}

std::int64_t most_maxima(const Schedule& schedule, const KernelPlan& plan) {
  std::int64_t most = 0;
  for (const NodeId id : schedule.kept) {
    if (plan.sieves() && plan.selects_together(schedule.program.nodes[id]))
      most = std::max(most, meshes_for(schedule, plan, id).most_maxima);
  }
  return most;
}

}  // namespace rowjit::detail
