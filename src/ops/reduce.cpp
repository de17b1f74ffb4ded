#include "call/operation.hpp"

namespace rowjit::detail {
namespace {

// Unlike row_mean, it gives exactly 1 for a row of ones.
Value exact_mean(Value x, Group by) {
  const Value sum = row_sum(x, by);
  return sum / x.builder->column_count(by.value_or(x.width()));
}

// The forward's result would do in place of this reduction, but in 16 bits it is far too coarse.
void logsumexp_backward(ProgramBuilder& p) {
  const Value x = p.input("x");
  const auto [max, sum] = row_max_sum_exp(x);
  const Value share = (p.input("dy") / sum).named("share");
  p.output("dx", exp(x - max.named("peak")) * share);
}

Operation reduction(std::string name, std::string summary, Value (*reduce)(Value, Group)) {
  return {{std::move(name),
           std::move(summary),
           {tensor_input("x", Extent::matrix, "the rows"),
            tensor_output("y", Extent::per_row, "the result")}},
          [reduce](ProgramBuilder& p) { p.output("y", reduce(p.input("x"), {})); }};
}

}  // namespace

std::vector<Operation> reduce_operations() {
  return {
      differentiable(reduction("logsumexp", "y = log(sum(exp(x)))", row_logsumexp)),
      reduction("sum", "y = the sum of each row", row_sum),
      reduction("mean", "y = the mean of each row", exact_mean),
      reduction("max", "y = the largest element of each row, or NaN if it has one", row_max),
      reduction("min", "y = the smallest element of each row, or NaN if it has one", row_min),
      {{"argmax",
        "y = the first column that has the row's largest element, or a NaN",
        {tensor_input("x", Extent::matrix, "the rows"),
         with_dtype(DType::i64, tensor_output("y", Extent::per_row, "the column"))}},
       [](ProgramBuilder& p) { p.output("y", row_argmax(p.input("x"))); }},
      {{"logsumexp_backward",
        "dx = dy softmax(x)",
        {tensor_input("x", Extent::matrix, "the rows"),
         tensor_input("dy", Extent::per_row, "the gradient of the result"),
         tensor_output("dx", Extent::matrix, "the gradient of x")}},
       logsumexp_backward},
  };
}

}  // namespace rowjit::detail
