// The rotary position embedding: each pair of columns turns by an angle of its own.
#include <memory>

#include "ops/rotation.hpp"

namespace rowjit::detail {
namespace {

void define_rotary(ProgramBuilder& p) {
  p.output("y", rotated(p, p.input("x"), p.input("cos"), p.input("sin")));
}

// The transpose of a rotation turns the other way, so x plays no part.
void define_rotary_backward(ProgramBuilder& p) {
  p.output("dx", rotated(p, p.input("dy"), p.input("cos"), -p.input("sin")));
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
  Operation operation{
      {std::move(name),
       std::move(summary),
       {with_form(heads, shape_text(heads), std::move(input)), unrotated_operand(),
        per_pair("cos", "of each pair's angle"), per_pair("sin", "of each pair's angle"),
        interleaved_operand(), std::move(output)}},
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
