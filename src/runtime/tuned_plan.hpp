// Which kernels take a tuned plan, and what their tuning files call them.
#pragma once

#include "jit/disk_cache.hpp"
#include "jit/tuning_file.hpp"
#include "runtime/spec.hpp"

namespace rowjit::detail {

// A kernel with pins runs as it is, and a tuned plan would change the bits of an invariant one. A
// tuning file is for one width, of columns that are neighbours.
inline bool can_be_tuned(const Spec& spec) {
  return spec.problem.choices == PlanChoices{} && !spec.problem.batch_invariant &&
         spec.signature.special_case == 0 && spec.problem.least_cols == 0 &&
         spec.problem.strided.empty();
}

// The pins of `spec` play no part.
TuningSubject tuning_subject(const Spec& spec);

// For any model of GPU, in all of the cache's folders. None if the kernel takes no tuned plan.
std::vector<TuningFile> tuning_files_of(const Spec& spec, const DiskCache& cache);

}  // namespace rowjit::detail
