#include "runtime/compiled_kernel.hpp"

#include <utility>

#include "plan/alignment.hpp"
#include "runtime/entry_description.hpp"
#include "support/driver_library.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

constexpr int most_replans = fencing_replans + 4;

void require_signature(const Operation& operation, Signature call, Signature kernel) {
  for (std::size_t i = 0; call != kernel && i < operation.operands.size(); ++i) {
    const auto given = call[i];
    const auto wanted = kernel[i];
    if (operation.operands[i].is_compiled && given && wanted) {
      const std::size_t place = operation.compiled_place(i);
      if (call.compiled_numbers[place] == kernel.compiled_numbers[place]) continue;
      reject("{}: {} is {} in this call, but {} in this kernel", operation.name,
             operation.operands[i].name, call.compiled_numbers[place],
             kernel.compiled_numbers[place]);
    }
    if (given != wanted) {
      reject("{}: {} is {} in this call, but {} in this kernel", operation.name,
             operation.operands[i].name, given ? name_of(*given) : "absent",
             wanted ? name_of(*wanted) : "absent");
    }
  }
}

void require_strides(const Operation& operation, const Binding& call, OperandSet in_kernel) {
  if (call.rows() == 0) return;
  for (const std::size_t index : (call.strided() | in_kernel) - (call.strided() & in_kernel)) {
    const BoundOperand& bound = call.operands()[index];
    reject(
        "{0}: {1} has stride {2} along its last axis, but this kernel was requested {3} {1} "
        "strided",
        operation.name, bound.operand->name, bound.column_stride,
        in_kernel.has(index) ? "with" : "without");
  }
}

void require_nvrtc_for(const Target& target) {
  const Nvrtc& nvrtc = Nvrtc::instance();
  if (nvrtc.version() < target.oldest_nvrtc) {
    fail(ErrorKind::unavailable, "{} needs NVRTC {} or later, but {} is {}", target.name,
         cuda_version_text(target.oldest_nvrtc), nvrtc.info().library.string(),
         nvrtc.info().version);
  }
}

[[noreturn]] void refuse_to_compile(const Spec& spec, const Services& services) {
  std::vector<std::string> folders;
  for (const auto& folder : services.compiler.disk().folders()) folders.push_back(folder);
  fail(ErrorKind::unavailable,
       "{}: cache-only mode forbids compiling, and the kernel is not in {}. Add this to the "
       "manifest, and precompile it with this release of rowjit{}:\n{}",
       spec.operation->name, folders.empty() ? "any usable folder" : alternatives(folders),
       services.settings.line_info_dir.empty() ? "" : " and the same ROWJIT_LINE_INFO_DIR",
       services.manifests->entry_for(spec));
}

Compiler::Result cubin_for(const Blueprint& blueprint, const Services& services) {
  const Spec& spec = blueprint.spec;
  if (!services.settings.cache_only) require_nvrtc_for(*spec.problem.target);
  const auto describe = [&] { return entry_description(blueprint, services.settings); };
  if (auto result = services.compiler.compile(blueprint.compile_job(), describe)) return result;
  services.record(spec);
  refuse_to_compile(spec, services);
}

}  // namespace

CompiledKernel::CompiledKernel(const Spec& spec, const Services& services)
    : blueprint_(spec), attempts_{cubin_for(blueprint_, services)} {
  // The planner can only estimate what ptxas will need. A plan with pins is the caller's affair.
  Spec roomier = spec;
  while (binary().resources.spill_bytes > harmless_spill_bytes &&
         spec.problem.choices == PlanChoices{} && ++roomier.problem.spills <= most_replans) {
    Blueprint next(roomier);
    if (next.source.text == blueprint_.source.text) continue;
    blueprint_ = std::move(next);
    attempts_.push_back(cubin_for(blueprint_, services));
  }
}

std::optional<Spec> CompiledKernel::fallback() const {
  Spec spec = blueprint_.spec;
  if (spec.problem.choices.cluster || blueprint_.largest_cluster() == 1) return std::nullopt;
  spec.problem.max_cluster = blueprint_.largest_cluster() / 2;
  spec.problem.spills = 0;
  return spec;
}

void CompiledKernel::require_operands(const Binding& binding) const {
  const Spec& spec = blueprint_.spec;
  const Operation& operation = *spec.operation;
  require_signature(operation, binding.signature(), spec.signature);
  const Problem& problem = spec.problem;
  require_strides(operation, binding, problem.strided);
  if (problem.least_cols != 0) {
    if (binding.cols() >= problem.least_cols && binding.cols() <= problem.cols) return;
    reject("{}: {} has {} columns, but this kernel takes {} to {}", operation.name,
           operation.operands[0].name, binding.cols(), problem.least_cols, problem.cols);
  }
  if (binding.cols() != problem.cols) {
    reject("{}: {} has {} columns, but this kernel takes {}", operation.name,
           operation.operands[0].name, binding.row_length(operation.operands[0]),
           blueprint_.schedule.row_length(0));
  }
}

void CompiledKernel::require_alignment(const Binding& binding) const {
  const Alignment alignment = alignment_of(binding, blueprint_.plan.vector_width);
  if (binding.rows() != 0 && alignment > blueprint_.plan.alignment) {
    reject(
        "{0}: these tensors are {1}, but this kernel takes {2} ones; request a kernel with "
        "alignment {1}",
        blueprint_.spec.operation->name, name_of(alignment), name_of(blueprint_.plan.alignment));
  }
}

}  // namespace rowjit::detail
