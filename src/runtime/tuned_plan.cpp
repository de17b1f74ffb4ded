#include "runtime/tuned_plan.hpp"

#include <algorithm>
#include <iterator>

#include "rowjit/tuning.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit {

// It leaves out the numbers that every call has, so a new one of those keeps old files valid.
detail::TuningSubject detail::tuning_subject(const Spec& spec) {
  nlohmann::json operands = nlohmann::json::object();
  for (std::size_t i = 0; i < spec.operation->operands.size(); ++i) {
    const Operand& operand = spec.operation->operands[i];
    const auto dtype = spec.signature[i];
    if (operand.is_compiled && dtype) {
      operands[operand.name] = spec.signature.compiled_numbers[spec.operation->compiled_place(i)];
      continue;
    }
    if (!dtype || (operand.is_number() && operand.presence == Presence::required)) continue;
    operands[operand.name] = name_of(*dtype);
  }
  return {.name = spec.operation->name,
          .op = spec.operation->id(),
          .cols = spec.problem.cols,
          .operands = operands,
          .alignment = spec.problem.alignment,
          .has_few_rows = spec.problem.regime == Regime::few_rows};
}

std::vector<detail::TuningFile> detail::tuning_files_of(const Spec& spec, const DiskCache& cache) {
  std::vector<TuningFile> files;
  if (!can_be_tuned(spec)) return files;
  for (const std::filesystem::path& dir : cache.folders()) {
    std::ranges::move(TuningFile::for_any_gpu(dir, tuning_subject(spec)),
                      std::back_inserter(files));
  }
  return files;
}

void store_tuned_plan(const std::filesystem::path& cache_dir, std::string_view gpu,
                      const Request& request) {
  if (cache_dir.empty()) detail::reject("cache_dir is an empty path");
  const auto is_printable = [](char letter) { return letter >= ' ' && letter <= '~'; };
  if (gpu.empty() || !std::ranges::all_of(gpu, is_printable)) {
    detail::reject("{} is not the name of a GPU", detail::quote(gpu));
  }
  if (request.batch_invariant) detail::reject("a batch-invariant kernel takes no tuned plan");
  if (request.max_cols > request.cols) detail::reject("a kernel for a range takes no tuned plan");
  if (!request.strided.empty()) detail::reject("a kernel for strided matrices takes no tuned plan");
  plan_of(request);  // throws if the pins cannot work
  detail::TuningFile(cache_dir, gpu, detail::tuning_subject(detail::Spec::of(request)))
      .write(request.plan);
}

}  // namespace rowjit
