#include "ops/quantization.hpp"

namespace rowjit::detail {

std::vector<Operation> quantize_operations() {
  const auto define = [](ProgramBuilder& p) { p.output("y", divided_by_scale(p, p.input("x"))); };
  return {with_quantization({{"quantize",
                              "y = x / scale, in 8 bits",
                              {tensor_input("x", Extent::matrix, "the rows"),
                               tensor_output("y", Extent::matrix, "the result")}},
                             define})};
}

}  // namespace rowjit::detail
