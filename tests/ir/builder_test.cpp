#include <set>

#include "common/catch.hpp"
#include "ir/gradients.hpp"
#include "ir/traversal.hpp"
#include "ops/catalog/catalog.hpp"
#include "rowjit/request.hpp"

namespace rowjit::detail {
namespace {

ProgramBuilder builder() {
  return {"test",
          {with_dtype(DType::f32, tensor_input("x", Extent::matrix, "")),
           with_dtype(DType::f32, tensor_output("y", Extent::per_row, ""))}};
}

TEST_CASE("a node with no derivative is an error") {
  ProgramBuilder p = builder();
  const Value x = p.input("x");
  for (const Value y : {sum_over_rows(x), row_entropy(x, p.constant(1)).entropy,
                        row_max_sum_exp(x, row_max(x)).sum}) {
    Gradients gradients;
    gradients.seed(y, p.constant(1));
    CHECK_THROWS_WITH(gradients.propagate(), containing("has no derivative"));
  }
}

TEST_CASE("values that no output needs are dropped") {
  ProgramBuilder p = builder();
  p.output("absent", row_max(exp(p.input("x"))));
  p.output("y", row_sum(p.input("x")));
  const Program program = std::move(p).finish();
  CHECK(program.nodes.size() == 3);
}

TEST_CASE("a program whose extents do not fit is refused") {
  ProgramBuilder p = builder();
  CHECK_THROWS_WITH(p.output("y", p.input("x")), containing("extent"));
  CHECK_THROWS_WITH(row_max_sum_exp(p.input("x"), p.input("x")),
                    containing("varies along the row"));
  CHECK_THROWS_WITH(p.input("z"), containing("unknown operand 'z'"));
}

TEST_CASE("a value varies along the axes of all that it is made from") {
  ProgramBuilder p = builder();
  const Value x = p.input("x");
  const Value peak = row_max(x);
  CHECK(p.constant(1).axes().empty());
  CHECK(peak.axes() == Axis::row);
  CHECK((p.column_index() * 2).axes() == Axis::column);
  CHECK((p.column_index() * peak).axes() == Extent::matrix);
  CHECK((row_max(x, Size(128)) * peak).width() == Size::cols() / 128);
  CHECK_THROWS_WITH(row_max(x, Size(128)) * x, containing("cols / 128 columns meets one of cols"));
  CHECK(broadcast(Axis::row, p.column_index()).axes() == Extent::matrix);
  CHECK(broadcast(Axis::row, x) == x);
  const Value columns = top(x, 2, false);
  CHECK((pick(x, columns) / peak).width() == Size(2));
  CHECK(scatter(pick(x, columns), columns, Size::cols()).axes() == Extent::matrix);
  CHECK(sum_over_rows(x).axes() == Axis::column);
  CHECK(sum_over_rows(peak).axes().empty());
}

TEST_CASE("the same value is made once") {
  ProgramBuilder p = builder();
  CHECK(row_sum(exp(p.input("x")) * 2) == row_sum(exp(p.input("x")) * 2));
  CHECK_FALSE(p.constant(0.0) == p.constant(-0.0));
  CHECK_FALSE(p.constant(1) == p.integer(1));
}

TEST_CASE("few built-in operations take more than one exchange") {
  const std::set<std::string> with_two{
      "normalize_backward",     "quantized_layer_norm", "cross_entropy_merge", "js_divergence",
      "js_divergence_backward", "route_backward",       "quantized_hadamard"};
  for (const Operation& operation : built_in_operations()) {
    CAPTURE(operation.name);
    CHECK(operation.operands.size() <= max_operands);
    CHECK(operation.operands.front().extent == Extent::matrix);
    CHECK(reduction_depth(operation.program(operation.signature(DType::bf16, {}))) <=
          (with_two.contains(operation.name) ? 2 : 1));
  }
}

TEST_CASE("a quantized norm has exactly one scale, and top-k a valid k") {
  const auto plan = [](const char* op, const std::map<std::string, std::string>& options) {
    return plan_of({op, 100, DType::bf16, options});
  };
  CHECK_THROWS_WITH(plan("quantized_rms_norm", {{"scale", "false"}}), containing("exactly one of"));
  CHECK_THROWS_WITH(plan("quantized_rms_norm", {{"scale", "true"}, {"group_scale", "true"}}),
                    containing("exactly one of"));
  CHECK_THROWS_WITH(plan("quantized_rms_norm", {{"y", "f16"}}),
                    containing("must be e4m3, e5m2 or i8"));
  CHECK_THROWS_WITH(plan("topk", {{"k", "0"}}), containing("k must be at least 1"));
  CHECK_THROWS_WITH(plan("topk", {{"k", "8193"}}), containing("k must be at most 8192"));
  CHECK_THROWS_WITH(plan("topk", {{"k", "101"}}),
                    containing("k is 101, but a row has 100 columns"));
  CHECK_THROWS_WITH(plan("topk", {{"k", "true"}}), containing("takes a whole number"));
}

TEST_CASE("options switch operands and set their dtypes") {
  const Operation& norm = find_operation("rms_norm");
  const auto dtype = [&](const char* name, const std::map<std::string, std::string>& options) {
    return norm.signature(DType::bf16, options)[operand_index(norm, name)];
  };
  CHECK(dtype("weight", {}) == DType::bf16);
  CHECK(dtype("weight", {{"weight", "float32"}}) == DType::f32);
  CHECK_FALSE(dtype("weight_offset", {{"weight", "False"}}));
  CHECK_FALSE(dtype("residual_out", {}));
  CHECK(dtype("residual_out", {{"residual", "f32"}}) == DType::f32);
  CHECK(dtype("rstd", {{"rstd", "true"}}) == DType::f32);

  CHECK_THROWS_WITH(dtype("y", {{"wieght", "true"}}), containing("did you mean 'weight'?"));
  CHECK_THROWS_WITH(dtype("y", {{"weight", "maybe"}}), containing("true, false or a dtype"));
  CHECK_THROWS_WITH(dtype("y", {{"weight", "i32"}}), containing("weight is i32"));
  CHECK_THROWS_WITH(dtype("y", {{"y", "false"}}), containing("y cannot be left out"));
  CHECK_THROWS_WITH(dtype("y", {{"eps", "0.1"}}), containing("argument of each launch"));
  CHECK_THROWS_WITH(dtype("y", {{"residual_out", "true"}}), containing("needs residual"));
}

}  // namespace
}  // namespace rowjit::detail
