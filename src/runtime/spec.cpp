#include "runtime/spec.hpp"

#include "jit/device_library.hpp"
#include "plan/alignment.hpp"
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

// Building a program takes many times as long as a launch, and training asks before each backward.
SumCounts sum_counts_of(const Operation& operation, Signature signature) {
  // Never destroyed: other threads may still ask while the process exits.
  static auto& known = *new GrowingTable<ProgramKey, SumCounts>;
  return known.get({&operation, signature},
                   [&] { return operation.program(signature).sum_counts(); });
}

}  // namespace

Spec Spec::of(const Request& request) {
  const Operation& operation = find_operation(request.op);
  require_valid_cols(operation.name, request.cols);
  if (request.rows.value_or(0) < 0) {
    reject("{}: the row count cannot be {}", operation.name, *request.rows);
  }
  const Signature signature = operation.signature(request.dtype, request.options);
  // As alignment_of would have it, so that a request and a call for the same kernel are equal.
  const bool ends_inside_vector = request.cols % full_vector_width(operation, signature) != 0;
  const Alignment alignment =
      std::max(request.alignment.value_or(Alignment::aligned),
               ends_inside_vector ? Alignment::shifted : Alignment::aligned);
  return {&operation,
          signature,
          {.cols = request.cols,
           .alignment = alignment,
           .regime = request.rows ? regime_of(*request.rows, request.cols) : Regime::many_rows,
           .target = request.arch.empty() ? &default_target() : &find_target(request.arch),
           .choices = request.plan}};
}

Spec Spec::of(const Operation& operation, const Binding& binding) {
  return CallSpec::of(operation, binding).whole();
}

CallSpec CallSpec::of(const Operation& operation, const Binding& binding) {
  return {&operation, binding.signature(), binding.cols(),
          alignment_of(binding, full_vector_width(operation, binding.signature())),
          regime_of(binding.rows(), binding.cols())};
}

Spec CallSpec::whole() const {
  return {operation, signature, {.cols = cols, .alignment = alignment, .regime = regime}};
}

std::size_t SpecHash::operator()(const Spec& spec) const {
  const Problem& problem = spec.problem;
  return CallSpec{spec.operation, spec.signature, problem.cols, problem.alignment, problem.regime}
      .hash();
}

Blueprint::Blueprint(const Spec& spec)
    : spec(spec),
      program(spec.operation->program(spec.signature)),
      plan(make_plan(program, spec.problem)),
      source(generate(program, spec.problem.cols, plan)),
      sums(program.sum_counts()),
      dynamic_shared_bytes(detail::dynamic_shared_bytes(program, plan)) {}

CompileJob Blueprint::compile_job() const {
  return {source.text,
          device_library(),
          {formatted("--gpu-architecture={}", spec.problem.target->name), "--std=c++20",
           "--device-as-default-execution-space", "--minimal", "--ptxas-options=--verbose"},
          source.entry};
}

}  // namespace detail

Request request_for(std::string_view op, Arguments arguments) {
  const detail::Operation& operation = detail::find_operation(op);
  const detail::Binding binding = operation.bind(arguments);
  Request request{.op = operation.id(),
                  .cols = binding.cols(),
                  .dtype = binding.operands().front().dtype,
                  .rows = binding.rows(),
                  .alignment = detail::Spec::of(operation, binding).problem.alignment};
  for (std::size_t i = 1; i < operation.operands.size(); ++i) {
    const Operand& operand = operation.operands[i];
    if (operand.is_compiled) {
      request.options[operand.name] = std::to_string(binding.signature().compiled_number);
    }
    if (operand.is_number() && operand.presence == Presence::required) continue;
    const auto dtype = binding.signature()[i];
    request.options[operand.name] = !dtype                ? "false"
                                    : operand.is_number() ? "true"
                                                          : name_of(*dtype);
  }
  return request;
}

std::size_t scratch_bytes(std::string_view op, Arguments arguments) {
  const detail::Operation& operation = detail::find_operation(op);
  const detail::CheckedCall call(operation, detail::Given(operation, arguments));
  const detail::Binding& binding = call.binding();
  return detail::ScratchLayout(detail::sum_counts_of(operation, binding.signature()), binding)
      .bytes();
}

std::vector<Operand> operands_of(const Request& request) {
  const auto spec = detail::Spec::of(request);
  return spec.operation->program(spec.signature).operands;
}

Plan plan_of(const Request& request) {
  const auto spec = detail::Spec::of(request);
  return detail::make_plan(spec.operation->program(spec.signature), spec.problem);
}

std::string source_of(const Request& request) {
  return detail::Blueprint(detail::Spec::of(request)).source.text;
}

}  // namespace rowjit
