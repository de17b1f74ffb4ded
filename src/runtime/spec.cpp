#include "runtime/spec.hpp"

#include "jit/device_library.hpp"
#include "plan/alignment.hpp"
#include "plan/shared_memory.hpp"
#include "runtime/checked_call.hpp"
#include "runtime/scratch.hpp"
#include "support/errors.hpp"
#include "support/growing_table.hpp"

namespace rowjit {
namespace detail {
namespace {

// All that a program depends on.
struct ProgramKey {
  const Operation* operation;
  Signature signature;

  std::size_t hash() const {
    return hash_of(reinterpret_cast<std::uintptr_t>(operation), signature.hash());
  }
  bool operator==(const ProgramKey&) const = default;
};

// There are two such kernels: one for rows that start on a vector, and one for all others.
CallSpec with_invariance(CallSpec call, bool is_aligned) {
  call.alignment = is_aligned ? Alignment::aligned : Alignment::unaligned;
  call.regime = Regime::many_rows;
  call.batch_invariant = true;
  return call;
}

}  // namespace

// Building a program takes many times as long as a launch, and training asks before each backward.
const SumCounts& sum_counts_of(const Operation& operation, Signature signature) {
  // Never destroyed: other threads may still ask while the process exits.
  static auto& known = *new GrowingTable<ProgramKey, SumCounts>;
  return known.get({&operation, signature},
                   [&] { return sum_counts_of(operation.program(signature)); });
}

std::size_t scratch_bytes(const Operation& operation, const Given& given) {
  const CheckedCall call(operation, given);
  const Binding& binding = call.binding();
  return ScratchLayout(sum_counts_of(operation, binding.signature()), binding).bytes();
}

Spec Spec::of(const Request& request) {
  const Operation& operation = find_operation(request.op);
  operation.require_cols(request.cols);
  if (request.rows.value_or(0) < 0) {
    reject("{}: the row count cannot be {}", operation.name, *request.rows);
  }
  const Signature signature = operation.signature(request.dtype, request.options);
  const int full_width = full_vector_width(operation, signature);
  CallSpec call{&operation, signature, request.cols, request.alignment.value_or(Alignment::aligned),
                request.rows ? regime_of(*request.rows, request.cols) : Regime::many_rows};
  if (request.batch_invariant) {
    call = with_invariance(call, call.alignment == Alignment::aligned ||
                                     invariant_vector_width(request.cols, full_width) == 1);
  } else if (request.cols % full_width != 0) {
    // As alignment_of would have it, so that a request and a call for the same kernel are equal.
    call.alignment = std::max(call.alignment, Alignment::shifted);
  }
  Spec spec = call.whole();
  spec.problem.choices = request.plan;
  spec.names_target = !request.arch.empty();
  return spec.names_target ? spec.on(find_target(request.arch)) : spec;
}

Spec Spec::on(const Target& target) const {
  Spec spec = *this;
  spec.problem.target = &target;
  spec.problem.max_cluster = target.max_cluster;
  return spec;
}

Spec Spec::in_special_case(int number) const {
  Spec spec = *this;
  spec.signature.special_case = number;
  spec.problem.choices = {};
  return spec;
}

Spec Spec::of(const Operation& operation, const Binding& binding) {
  return CallSpec::of(operation, binding).whole();
}

CallSpec CallSpec::of(const Operation& operation, const Binding& binding) {
  return {&operation, binding.signature(), binding.cols(),
          alignment_of(binding, full_vector_width(operation, binding.signature())),
          regime_of(binding.rows(), binding.cols())};
}

CallSpec CallSpec::invariant(const Binding& binding) const {
  if (alignment == Alignment::aligned) return with_invariance(*this, true);
  const int width = invariant_vector_width(cols, full_vector_width(*operation, signature));
  return with_invariance(*this, alignment_of(binding, width) == Alignment::aligned);
}

Spec CallSpec::whole() const {
  return {
      operation,
      signature,
      {.cols = cols, .alignment = alignment, .regime = regime, .batch_invariant = batch_invariant}};
}

std::size_t SpecHash::operator()(const Spec& spec) const {
  const Problem& problem = spec.problem;
  return CallSpec{spec.operation, spec.signature, problem.cols, problem.alignment, problem.regime}
      .hash();
}

Blueprint::Blueprint(const Spec& spec)
    : spec(spec),
      schedule(spec.schedule()),
      plan(make_plan(schedule, spec.problem)),
      source(generate(schedule, plan)),
      dynamic_shared_bytes(static_cast<int>(detail::dynamic_shared_bytes(schedule, plan))) {}

CompileJob Blueprint::compile_job() const {
  CompileJob job{source.text,
                 device_library(),
                 {formatted("--gpu-architecture={}", spec.problem.target->name), "--std=c++20",
                  "--device-as-default-execution-space", "--minimal", "--ptxas-options=--verbose"},
                 source.entry};
  // The compiler might fuse different products in the kernels for aligned and for other rows.
  if (spec.problem.batch_invariant) job.options.emplace_back("--fmad=false");
  return job;
}

}  // namespace detail

Request request_for(std::string_view op, Arguments arguments) {
  const detail::Operation& operation = detail::find_operation(op);
  const detail::Binding binding = operation.bind(arguments);
  return {.op = operation.id(),
          .cols = binding.cols(),
          .dtype = binding.operands().front().dtype,
          .options = operation.options(binding.signature()),
          .rows = binding.rows(),
          .alignment = detail::Spec::of(operation, binding).problem.alignment};
}

std::size_t scratch_bytes(std::string_view op, Arguments arguments) {
  const detail::Operation& operation = detail::find_operation(op);
  return detail::scratch_bytes(operation, detail::Given(operation, arguments));
}

std::vector<Operand> operands_of(const Request& request) {
  const auto spec = detail::Spec::of(request);
  return spec.operation->program(spec.signature).operands;
}

Plan plan_of(const Request& request) {
  const auto spec = detail::Spec::of(request);
  return detail::make_plan(spec.schedule(), spec.problem);
}

std::string source_of(const Request& request) {
  return detail::Blueprint(detail::Spec::of(request)).source.text;
}

}  // namespace rowjit
