#include "call/contract.hpp"

namespace rowjit::detail {
namespace {

Operand k_operand() { return with_range(1, max_winners, compiled_input("k", 1, "how many win")); }

int winners_of(const ProgramBuilder& p) { return static_cast<int>(p.compiled_value("k").value()); }

void topk_forward(ProgramBuilder& p) {
  const Value columns = p.has("unsorted")
                            ? unsorted_top(p.input("x"), winners_of(p), p.has("smallest"))
                            : top(p.input("x"), winners_of(p), p.has("smallest"));
  const Value values = pick(p.input("x"), columns);
  p.output("values", p.has("softmax") ? softmax_of_winners(values) : values);
  p.output("indices", columns);
}

void scatter_gradient(ProgramBuilder& p) {
  Value gradient = p.input("dvalues");
  if (p.has("probabilities")) gradient = through_softmax(gradient, p.input("probabilities"));
  p.output("dx", scatter(gradient, p.input("indices"), Size::cols(), true));
}

void validate_k(const Operation& operation, const Binding& binding) {
  require_enough_columns(operation.name, binding.signature().k(), binding.cols());
}

}  // namespace

std::vector<Operation> topk_operations() {
  const Operation topk{
      {"topk",
       "the k largest elements of each row and their columns, from the largest down",
       {tensor_input("x", Extent::matrix, "the rows"), k_operand(),
        switch_input("smallest", "takes the k smallest, from the smallest up"),
        switch_input("softmax", "gives the softmax of the winners as their values"),
        tensor_output("values", Extent::per_winner, "the winners"),
        with_dtype(DType::i64, tensor_output("indices", Extent::per_winner, "their columns")),
        switch_input("unsorted", "gives them in whichever order is quickest")}},
      topk_forward,
      validate_k};
  const auto has_softmax = [](const RecordedCall& call) { return call.has("softmax"); };
  return {
      differentiable(topk, {{"probabilities", "values", has_softmax}}),
      {{"topk_backward",
        "dx = dvalues at the winners' columns, and 0 elsewhere",
        {tensor_output("dx", Extent::matrix, "the gradient of x"), k_operand(),
         with_dtype(DType::i64,
                    tensor_input("indices", Extent::per_winner, "as the forward gave them")),
         tensor_input("dvalues", Extent::per_winner, "the gradient of values"),
         usually_absent(tensor_input("probabilities", Extent::per_winner,
                                     "the forward's values, if it took their softmax"))}},
       scatter_gradient,
       validate_k},
  };
}

}  // namespace rowjit::detail
