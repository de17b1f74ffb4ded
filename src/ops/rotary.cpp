// The rotary position embedding: each pair of columns turns by an angle of its own.
#include <memory>

#include "call/operation.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

Value rotated(ProgramBuilder& p, Value x, Value cos, Value sin) {
  const Size pairs = cos.width();
  const bool is_interleaved = p.has("interleaved");
  std::vector<action::Slice> places{{Size(0), is_interleaved ? 2 : 1},
                                    {is_interleaved ? Size(1) : pairs, is_interleaved ? 2 : 1}};
  const Value a = slice(x, places[0], pairs);
  const Value b = slice(x, places[1], pairs);
  std::vector parts{a * cos - b * sin, b * cos + a * sin};
  if (const Size rest = x.width() - pairs * 2; rest != Size(0)) {
    places.push_back({pairs * 2, 1});
    parts.push_back(slice(x, places.back(), rest));
  }
  return join(parts, places, x.width());
}

void define_rotary(ProgramBuilder& p) {
  p.output("y", rotated(p, p.input("x"), p.input("cos"), p.input("sin")));
}

// The transpose of a rotation turns the other way, so x plays no part.
void define_rotary_backward(ProgramBuilder& p) {
  p.output("dx", rotated(p, p.input("dy"), p.input("cos"), -p.input("sin")));
}

void require_whole_pairs(const Operation& operation, std::int64_t cols, std::int64_t unrotated) {
  if (cols > unrotated && (cols - unrotated) % 2 == 0) return;
  reject("{}: a row has {} and unrotated is {}; the rest must be an even number, at least 2",
         operation.name, counted(cols, "column"), unrotated);
}

Operand with_form(Form form, std::string shape, Operand operand) {
  operand.form = std::make_shared<const Form>(std::move(form));
  operand.shape = std::move(shape);
  return operand;
}

Operand per_pair(std::string name, std::string summary) {
  return with_form({.width = Size::cols() / 2, .width_per_number = Size(-1) / 2},
                   "[(cols - unrotated) / 2]",
                   tensor_input(std::move(name), Extent::per_column, std::move(summary)));
}

Operation rotation(std::string name, std::string summary, Operand input, Operand output,
                   void (*define)(ProgramBuilder&)) {
  // Batch, tokens and heads never merge, because the angles move with only some of them.
  const Form heads{.axes = {std::string(any_axes)}, .width = Size::cols(), .row_levels = 3};
  Operand unrotated = with_range(
      0, max_cols - 2,
      with_dtype(DType::i64, scalar_input("unrotated", 0, "how many last columns pass unchanged")));
  unrotated.is_compiled = true;
  Operation operation{
      {std::move(name),
       std::move(summary),
       {with_form(heads, shape_text(heads), std::move(input)), unrotated,
        per_pair("cos", "of each pair's angle"), per_pair("sin", "of each pair's angle"),
        switch_input("interleaved", "pairs neighbours, and not the two halves"),
        std::move(output)}},
      define};
  operation.require_number_fit = require_whole_pairs;
  return operation;
}

}  // namespace

std::vector<Operation> rotary_operations() {
  Operation forward = differentiable(
      rotation("rotary", "each pair (a, b) of x becomes (a cos - b sin, b cos + a sin)",
               tensor_input("x", Extent::matrix, "a row for each head"),
               tensor_output("y", Extent::matrix, "the result"), define_rotary));
  forward.gradients.erase("cos");
  forward.gradients.erase("sin");
  return {forward, rotation("rotary_backward", "the gradient of rotary",
                            tensor_input("dy", Extent::matrix, "the gradient of y"),
                            tensor_output("dx", Extent::matrix, "the gradient of x"),
                            define_rotary_backward)};
}

}  // namespace rowjit::detail
