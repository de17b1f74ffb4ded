// Speculative decoding: keeps the drafted tokens that the target model accepts, and draws one more.
#include <numbers>

#include "ops/drawing.hpp"

namespace rowjit::detail {
namespace {

// Each has its own test in the kernel.
constexpr int most_steps = 32;

// Outside the draft, it is -1.
Value drafted(ProgramBuilder& p, Value step) {
  return p.add(action::Pick{}, {p.input("draft_tokens"), step});
}

// A token that is no column has NaN for its probabilities, and so fails.
Value count_accepted(ProgramBuilder& p, std::int64_t steps) {
  const Seed key = seed_of(p);
  Value count = p.integer(steps);
  for (std::int64_t i = steps; i-- > 0;) {
    const Value step = p.integer(i);
    const Value token = drafted(p, step);
    Value bar = apply(Function::uniform, {key.seed, key.offset, step});
    if (p.has("draft")) bar = bar * pick(p.input("draft", step), token);
    count = where(less(bar, pick(p.input("target", step), token)), count, step);
  }
  return count;
}

Value left_over(ProgramBuilder& p, Value step) {
  const Value target = p.input("target", step);
  const Value refused = drafted(p, step).named("refused");
  const Value proposed =
      p.has("draft") ? p.input("draft", where(less(refused, p.integer(0)), p.integer(-1), step))
                     : where(equal(p.column_index(), refused), target, 0);
  // Rounding can leave the draft above the target everywhere. Then the target itself remains.
  return maximum(target - proposed, target * 0x1p-64);
}

void define_verify(ProgramBuilder& p) {
  const auto steps = static_cast<std::int64_t>(p.compiled_value("steps").value());
  const Value accepted = count_accepted(p, steps);
  const Value logits = apply(Function::quick_log2, {left_over(p, accepted)});
  // The draft may have been drawn with this very seed and offset.
  Seed key = seed_of(p);
  key.is_apart = true;
  const Value next = draw(logits, {.temperature = p.constant(std::numbers::log2e)}, key);
  const Value step = p.column_index(Size(steps + 1));
  const Value after = where(equal(step, accepted), next.named("next"), p.integer(-1));
  p.output("tokens", where(less(step, accepted), drafted(p, step), after));
  p.output("accepted", accepted);
}

void require_all_steps(const Operation& operation, const Binding& binding) {
  require_one_twin(operation, binding);
  for (const BoundOperand& bound : binding.operands()) {
    const std::int64_t wanted = binding.signature().k() + (bound.index == 0 ? 1 : 0);
    if (!is_table(*bound.operand) || bound.entries == wanted) continue;
    reject("{}: {} has {} for each sequence; with steps {}, it must have {}", operation.name,
           bound.operand->name, counted(bound.entries, "row"), binding.signature().k(), wanted);
  }
}

}  // namespace

std::vector<Operation> verify_draft_operations() {
  const Shapes shapes({std::string(any_axes)});
  const auto by_step = [&](std::string name, std::string axis, std::string summary) {
    const bool is_draft = name == "draft";
    return shapes.shaped(tensor_input(std::move(name), Extent::matrix, std::move(summary)),
                         {.axes = {std::string(any_axes), std::move(axis)},
                          .indexed = 1,
                          .width = Size::cols(),
                          .is_zero_outside = is_draft});
  };
  const std::vector inputs{
      by_step("target", "positions", "its probabilities before each step, and after the last"),
      with_range(1, most_steps, compiled_input("steps", 1, "how many tokens were drafted")),
      shapes.matrix(with_dtype(DType::i64, tensor_input("draft_tokens", Extent::matrix,
                                                        "a negative one ends the draft")),
                    as_many_as("steps")),
      usually_present(
          by_step("draft", "drafted", "its probabilities; left out if it was certain"))};
  const std::vector outputs{
      shapes.matrix(with_dtype(DType::i64, tensor_output("tokens", Extent::matrix,
                                                         "those accepted, one more, and then -1")),
                    {Size(1), Size(1), "steps + 1"}),
      usually_present(shapes.per_row(with_dtype(
          DType::i64, tensor_output("accepted", Extent::per_row, "how many were accepted"))))};
  Operation verify{
      {"verify_draft", "the drafted tokens that the target accepts, and the token after them",
       joined(joined(inputs, with_row_twins(shapes, seed_numbers())), outputs)},
      define_verify,
      require_all_steps};
  verify.require_fit = [](std::int64_t cols) { require_drawable("verify_draft", cols); };
  return {verify};
}

}  // namespace rowjit::detail
