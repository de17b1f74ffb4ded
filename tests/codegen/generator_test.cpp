#include "common/catch.hpp"
#include "runtime/spec.hpp"
#include "support/files.hpp"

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

TEST_CASE("the source does not grow with the row") {
  const std::size_t millions = source_of({"layer_norm", 3'000'000}).size();
  CHECK(source_of({"layer_norm", 0x7ffffff8}).size() < millions + 100);
}

}  // namespace
}  // namespace rowjit::detail
