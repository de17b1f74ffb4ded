#include "plan/choices.hpp"

#include <algorithm>
#include <bit>

#include "ir/traversal.hpp"
#include "plan/alignment.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {
namespace {

bool is_power_of_two_up_to(int value, int most) {
  return value >= 1 && value <= most && std::has_single_bit(static_cast<unsigned>(value));
}

}  // namespace

void require_each_valid(const Program& program, const Problem& problem) {
  const PlanChoices& choices = problem.choices;
  const Target& target = *problem.target;
  const auto require_power_of_two = [&](const char* name, std::optional<int> value, int most) {
    if (value && !is_power_of_two_up_to(*value, most)) {
      reject("{}: {} must be a power of two from 1 to {}, not {}", program.name, name, most,
             *value);
    }
  };
  const auto require_count = [&](const char* name, std::optional<int> value, int most) {
    if (value && (*value < 1 || *value > most)) {
      reject("{}: {} must be from 1 to {}, not {}", program.name, name, most, *value);
    }
  };
  if (choices.cluster > 1 && target.max_cluster == 1) {
    reject("{}: {} has no clusters, so cluster must be 1", program.name, target.name);
  }
  require_power_of_two("cluster", choices.cluster, target.max_cluster);
  require_power_of_two("vector_width", choices.vector_width, widest_vector(program, problem));
  require_count("vectors_per_thread", choices.vectors_per_thread, max_vectors_per_thread);
  require_count("threads_per_row", choices.threads_per_row, max_threads_per_block);
  require_count("rows_per_block", choices.rows_per_block, max_threads_per_block);
  require_count("blocks_per_sm", choices.blocks_per_sm, target.blocks_per_sm);

  const int threads = choices.threads_per_row.value_or(warp_size);
  if (threads % warp_size != 0 && !is_power_of_two_up_to(threads, warp_size)) {
    reject("{}: threads_per_row must be a power of two or a multiple of {}, not {}", program.name,
           warp_size, threads);
  }
}

int widest_vector(const Program& program, const Problem& problem) {
  const int full = full_vector_width(program);
  if (is_plain(program)) return full;
  if (problem.alignment == Alignment::unaligned) return 1;
  return problem.batch_invariant ? invariant_vector_width(problem.cols, full) : full;
}

Alignment alignment_for(const Problem& problem, int width) {
  if (width == 1) return Alignment::unaligned;
  const Alignment of_ends = problem.cols % width != 0 ? Alignment::shifted : Alignment::aligned;
  const Alignment alignment = std::max(problem.alignment, of_ends);
  // The ends of a shifted row would move with its address.
  return problem.batch_invariant && alignment == Alignment::shifted ? Alignment::unaligned
                                                                    : alignment;
}

void require_valid_choices(const Program& program, const Problem& problem) {
  require_each_valid(program, problem);
  const PlanChoices& choices = problem.choices;
  if (choices.cluster.value_or(1) > 1 &&
      (choices.rows_per_block.value_or(1) > 1 ||
       choices.threads_per_row.value_or(warp_size) < warp_size)) {
    reject("{}: a cluster of {} needs rows_per_block 1, and threads_per_row of at least {}",
           program.name, *choices.cluster, warp_size);
  }
}

}  // namespace rowjit::detail
