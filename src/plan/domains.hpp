// What a plan comes to in each of a schedule's domains. Its own numbers are those of the first, but
// its vector width is the most elements that any access takes.
#pragma once

#include "rowjit/plan.hpp"
#include "schedule/schedule.hpp"

namespace rowjit::detail {

struct DomainPlan {
  int vector_width;  // columns that a thread works on at a time
  int vectors_per_thread;
  bool is_shifted;
};

// Whether the first domain can have vectors in rows that start anywhere.
bool can_be_shifted(const Schedule& schedule);

// These two need only the plan's vector width and alignment.
int vector_width_in(const Schedule& schedule, const Domain& domain, const Plan& plan);
std::int64_t vectors_in(const Schedule& schedule, const Domain& domain, const Plan& plan);

DomainPlan plan_for(const Schedule& schedule, const Domain& domain, const Plan& plan);

// Whether a cluster leaves a selection's winners, and all work on them, to its first block.
bool ends_in_first_block(const Schedule& schedule, const Plan& plan);

// How many neighbouring threads the largest local group takes, or 0 if there is none.
int threads_per_group(const Schedule& schedule, const Plan& plan);

// The columns of the largest group that is transformed, or 0 if there is none.
std::int64_t largest_transform(const Schedule& schedule);

// Whether all that is kept are transforms of the whole row, of which each thread reads only its own
// columns. Then the blocks of a cluster can each keep a part.
bool can_share_transforms(const Schedule& schedule);

// Whether sums keep an outer axis apart and run along the innermost, as adaLN's do by sample.
bool sums_by_sample(const Schedule& schedule);

// Then a block's rows are neighbours in memory only if they have one head.
bool has_one_head(const Schedule& schedule, const Plan& plan);

// Whether a vector of this part of an operand can move in one access.
bool is_aligned(const Schedule& schedule, std::size_t operand, Part part, const Plan& plan);

}  // namespace rowjit::detail
