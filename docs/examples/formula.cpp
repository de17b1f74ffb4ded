// Builds a formula, and runs it and its backward on the CPU. Runtime::run takes the same arguments.
#include <array>
#include <cmath>
#include <cstdio>
#include <rowjit/rowjit.hpp>

int main() {
  rowjit::FormulaBuilder builder("l2");
  const rowjit::Expression input = builder.matrix("x");
  builder.output("y", input / maximum(norm(input), builder.scalar("eps", 1e-12)));
  const rowjit::Formula l2 = builder.finish();
  std::printf("%s", l2.text().c_str());

  using Row = std::array<float, 2>;
  const auto view = [](Row& row) { return rowjit::View{row.data(), rowjit::DType::f32, {2}}; };
  Row x{3, 4};
  Row y{};
  Row dy{1, 0};
  Row dx{};
  rowjit::interpret(l2.op(), {{"x", view(x)}, {"y", view(y)}});
  rowjit::interpret(l2.backward_op(), {{"x", view(x)}, {"dy", view(dy)}, {"dx", view(dx)}});
  std::printf("y = (%g, %g), dx = (%g, %g)\n", y[0], y[1], dx[0], dx[1]);
  return std::abs(y[0] - 0.6) < 1e-6 && std::abs(dx[0] - 0.128) < 1e-6 ? 0 : 1;
}
