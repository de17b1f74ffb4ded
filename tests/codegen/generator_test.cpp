#include "common/catch.hpp"
#include "rowjit/rowjit.hpp"
#include "runtime/spec.hpp"
#include "support/files.hpp"
#include "support/format.hpp"

namespace rowjit::detail {
namespace {

std::string source_for(const std::function<Value(ProgramBuilder&)>& formula) {
  const Operation operation{
      {"test", "", {tensor_input("x", Extent::matrix, ""), tensor_output("y", Extent::matrix, "")}},
      [&](ProgramBuilder& p) { p.output("y", formula(p)); }};
  return Blueprint({&operation, operation.signature(DType::f32, {}), {.cols = 64}}).source.text;
}

TEST_CASE("the kernel in the guide is the one that is generated") {
  const std::string guide = read_file(ROWJIT_SOURCE_DIR "/docs/kernel-walkthrough.md", 1 << 20);
  CHECK_THAT(guide, containing(source_of({"softmax", 131072, DType::bf16})));
}

TEST_CASE("parentheses keep the program's order of evaluation") {
  const std::string source = source_for([](ProgramBuilder& p) {
    const Value one = p.constant(1);
    return (one + (one - p.input("x"))) * p.constant(0.5F) - one;
  });
  CHECK_THAT(source, containing("at.store(y, (1.0f + (1.0f - x_tile[at])) * 0.5f - 1.0f);"));
}

TEST_CASE("a value's name never shadows another") {
  const std::string source = source_for([](ProgramBuilder& p) {
    const Value x = p.input("x");
    const Value first = row_max(x).named("tile");
    return x * first + row_min(x).named("x");
  });
  CHECK_THAT(source, containing("const auto tile_2 = "));
  CHECK_THAT(source, containing("const auto x_2 = "));
}

// A stack frame counts as a spill, and no other plan would get rid of it.
TEST_CASE("every function and reduction compiles for vectors and for scalars, with no stack") {
  std::string terms = "x";
  const auto add_term = [&](Name name) {
    if (name.is_word) terms += formatted(" + ({0}(x)) * ({0}(t))", name.text);
  };
  for (const FunctionInfo& function : all_functions()) {
    if (function.arity == 1) add_term(function.name);
  }
  for (const ReductionInfo& reduction : all_reductions()) add_term(reduction.name);
  const Formula formula("in x[rows, cols], t[rows]\nout y = " + terms);
  const Request roomy{.op = formula.op(), .cols = 64, .plan = {.blocks_per_sm = 1}};
  CHECK(Runtime({.use_disk_cache = false}).kernel(roomy).resources().spill_bytes == 0);
}

TEST_CASE("the source does not grow with the row") {
  const std::size_t millions = source_of({"layer_norm", 3'000'000}).size();
  CHECK(source_of({"layer_norm", 0x7ffffff8}).size() < millions + 100);
}

}  // namespace
}  // namespace rowjit::detail
