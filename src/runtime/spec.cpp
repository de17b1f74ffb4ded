#include "runtime/spec.hpp"

#include "jit/device_library.hpp"
#include "plan/alignment.hpp"
#include "plan/ranges.hpp"
#include "plan/shared_memory.hpp"
#include "runtime/checked_call.hpp"
#include "runtime/companion.hpp"
#include "runtime/facts.hpp"
#include "runtime/scratch.hpp"
#include "support/errors.hpp"

namespace rowjit {
namespace detail {
namespace {

// There are two such kernels: one for rows that start on a vector, and one for all others.
CallSpec with_invariance(CallSpec call, bool is_aligned) {
  call.alignment = is_aligned && call.strided.empty() ? Alignment::aligned : Alignment::unaligned;
  call.regime = Regime::many_rows;
  call.batch_invariant = true;
  return call;
}

// Only a program with parts has invariant vectors that divide its row.
int invariant_width(const CallSpec& call) {
  const int full = full_vector_width(*call.operation, call.signature);
  const bool is_plain = ProgramFacts::of(*call.operation, call.signature).is_plain;
  return is_plain ? full : invariant_vector_width(call.cols, full);
}

void require_valid_range(const CallSpec& call) {
  const Operation& operation = *call.operation;
  operation.require_cols(call.cols);
  const ProgramFacts& facts = ProgramFacts::of(operation, call.signature);
  if (facts.least_ranged_cols > max_cols)
    reject("{}: a kernel with parts, groups, a draw or a transform serves one width, not a range",
           operation.name);
  if (call.least_cols < facts.least_ranged_cols) {
    reject("{}: a range must start at {} columns or more, not at {}", operation.name,
           facts.least_ranged_cols, call.least_cols);
  }
  if (!has_kernel(call))
    reject("{}: its batch-invariant kernels serve one width each", operation.name);
}

// A program has only the operands that are present.
std::vector<const Operand*> present_operands(const Operation& operation, Signature signature) {
  std::vector<const Operand*> present;
  for (std::size_t i = 0; i < operation.operands.size(); ++i) {
    if (signature[i]) present.push_back(&operation.operands[i]);
  }
  return present;
}

OperandSet strided_in(const CallSpec& call, const std::vector<std::string>& names) {
  const Operation& operation = *call.operation;
  const std::vector<const Operand*> present = present_operands(operation, call.signature);
  OperandSet strided;
  for (const std::string& name : names) {
    const Operand& operand = operation.operands[operand_index(operation, name)];
    const auto found = std::ranges::find(present, &operand);
    if (found == present.end() || !may_be_strided(operand))
      reject("{}: {} is not a matrix of this kernel, so it cannot be strided", operation.name,
             name);
    if (row_length(operand, call.cols, call.signature.k()) > 1)
      strided.add(found - present.begin());
  }
  return strided;
}

}  // namespace

bool has_kernel(const CallSpec& call) {
  if (call.least_cols == 0) return true;
  const ProgramFacts& facts = ProgramFacts::of(*call.operation, call.signature);
  return call.least_cols >= facts.least_ranged_cols && (facts.is_plain || !call.batch_invariant);
}

bool is_read_across(const Operation& operation, const Given& given) {
  const CheckedCall call(operation, given);
  const Binding& binding = call.binding();
  return binding.across_axis() &&
         binding.cols() <= ProgramFacts::of(operation, binding.signature()).most_cols_in_slabs;
}

std::size_t scratch_bytes(const Operation& operation, const Given& given) {
  const CheckedCall call(operation, given);
  const Binding& binding = call.binding();
  const std::size_t for_sums =
      ScratchLayout(ProgramFacts::of(operation, binding.signature()).sums, binding).bytes();
  return has_huge_rows(binding) ? for_sums + spread_scratch_bytes : for_sums;
}

Spec Spec::of(const Request& request) {
  const Operation& operation = find_operation(request.op);
  operation.require_cols(request.cols);
  if (request.rows.value_or(0) < 0) {
    reject("{}: the row count cannot be {}", operation.name, *request.rows);
  }
  const Signature signature = operation.signature(request.dtype, request.options);
  if (operation.require_number_fit != nullptr)
    operation.require_number_fit(operation, request.cols, signature.k());
  if (operation.require_signature_fit != nullptr)
    operation.require_signature_fit(operation, request.cols, signature);
  const int full_width = full_vector_width(operation, signature);
  if (request.max_cols != 0 && request.max_cols < request.cols) {
    reject("{}: a range from {} columns cannot end at {}", operation.name, request.cols,
           request.max_cols);
  }
  const std::int64_t cols = std::max(request.cols, request.max_cols);
  const bool is_ranged = cols > request.cols;
  CallSpec call{
      &operation,
      signature,
      cols,
      request.alignment.value_or(is_ranged ? Alignment::shifted : Alignment::aligned),
      request.rows ? regime_of(*request.rows, cols, operation.rows_are_heads) : Regime::many_rows,
      request.batch_invariant,
      is_ranged ? request.cols : 0};
  if (is_ranged) require_valid_range(call);
  call.strided = strided_in(call, request.strided);
  // As alignment_of would have it, so that a request and a call for the same kernel are equal.
  const int width = request.batch_invariant ? invariant_width(call) : full_width;
  if (cols % width != 0) call.alignment = std::max(call.alignment, Alignment::shifted);
  if (request.batch_invariant)
    call = with_invariance(call, call.alignment == Alignment::aligned || width == 1);
  Spec spec = call.whole();
  spec.problem.choices = request.plan;
  spec.names_target = !request.arch.empty();
  return spec.names_target ? spec.on(find_target(request.arch)) : spec;
}

CallSpec Spec::call() const {
  return {operation,          signature,      problem.cols,
          problem.alignment,  problem.regime, problem.batch_invariant,
          problem.least_cols, problem.strided};
}

std::vector<std::string> Spec::strided_names() const {
  const std::vector<const Operand*> present = present_operands(*operation, signature);
  std::vector<std::string> names;
  for (const std::size_t index : problem.strided) names.push_back(present[index]->name);
  return names;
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
  return {&operation,
          binding.signature(),
          binding.cols(),
          alignment_of(binding, full_vector_width(operation, binding.signature())),
          regime_of(binding.rows(), binding.cols(), operation.rows_are_heads),
          false,
          0,
          binding.strided()};
}

CallSpec CallSpec::invariant(const Binding& binding) const {
  if (alignment == Alignment::aligned) return with_invariance(*this, true);
  return with_invariance(*this,
                         alignment_of(binding, invariant_width(*this)) == Alignment::aligned);
}

ColumnRange CallSpec::range() const {
  const auto [least, most] = range_around(cols);
  const std::int64_t first = ProgramFacts::of(*operation, signature).least_ranged_cols;
  const ColumnRange range{std::max(least, first), most};
  CallSpec ranged = *this;
  ranged.least_cols = range.least;
  return cols >= first && has_kernel(ranged) ? range : ColumnRange{cols, cols};
}

CallSpec CallSpec::in_range(std::int64_t rows) const {
  const auto [least, most] = range();
  if (least == most) return *this;
  CallSpec call = *this;
  call.cols = most;
  call.least_cols = least;
  if (most % full_vector_width(*operation, signature) != 0 && alignment == Alignment::aligned)
    call.alignment = batch_invariant ? Alignment::unaligned : Alignment::shifted;
  if (!batch_invariant) call.regime = regime_of(rows, most, operation->rows_are_heads);
  return call;
}

Spec CallSpec::whole() const {
  return {operation,
          signature,
          {.cols = cols,
           .alignment = alignment,
           .regime = regime,
           .batch_invariant = batch_invariant,
           .least_cols = least_cols,
           .strided = strided}};
}

std::size_t SpecHash::operator()(const Spec& spec) const { return spec.call().hash(); }

Blueprint::Blueprint(const Spec& spec)
    : spec(spec),
      schedule(spec.schedule()),
      plan(make_plan(schedule, spec.problem)),
      companion(plan_companion(schedule, spec.problem, plan)),
      source(generate(schedule, plan, companion)),
      dynamic_shared_bytes(static_cast<int>(detail::dynamic_shared_bytes(schedule, plan))),
      companion_shared_bytes(companion ? static_cast<int>(detail::dynamic_shared_bytes(
                                             companion->schedule, companion->plan))
                                       : 0) {}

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
  const auto spec = detail::Spec::of(operation, binding);
  return {.op = operation.id(),
          .cols = binding.cols(),
          .dtype = binding.operands().front().dtype,
          .options = operation.options(binding.signature()),
          .rows = binding.rows(),
          .alignment = spec.problem.alignment,
          .strided = spec.strided_names()};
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
