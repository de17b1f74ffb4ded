// FormulaBuilder, against the texts that say the same.
#include <algorithm>
#include <limits>

#include "common/catch.hpp"
#include "common/host_call.hpp"
#include "ops/catalog/catalog.hpp"

namespace rowjit::testing {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();

TEST_CASE("the builder writes the same formula") {
  FormulaBuilder builder("built");
  const Expression x = builder.matrix("x");
  const Expression v1 = builder.per_row("v1", DType::i64);
  const Expression scaled = x * builder.per_column("w") - -1;
  const Expression kept = where(FormulaBuilder::col() <= v1 && !(x == 7), scaled, -inf);
  builder.output(
      "y", cast(scaled * rsqrt(mean(pow(scaled, 2)) + builder.scalar("eps", 0.5)), DType::bf16));
  builder.output("top", max(kept) / 2, DType::f32);
  const Formula typed(R"(in x[rows, cols], v1[rows]: i64, w[cols], eps = 0.5
    s = x * w + 1
    out y = bf16(s * rsqrt(mean(s * s) + eps))
    out top = max(where(col <= v1 and x != 7, s, -inf)) / 2)");
  const Tensors inputs{{"x", {1, 7, 3}}, {"v1", {1}}, {"w", {2, 3, 4}}};
  const Tensors outputs = interpreted(builder.finish().op(), 1, 3, inputs);
  CHECK(outputs == interpreted(typed.op(), 1, 3, inputs));
  CHECK(outputs.at("top") == Numbers{1.5});
}

TEST_CASE("the builder calls a function by its overload or by its name") {
  FormulaBuilder builder;
  const Expression x = builder.matrix("x");
  builder.output("y", log1p(x) + 2 * expm1(x) + 3 * softplus(x) + 4 * sin(x) + 5 * cos(x) +
                          6 * log2(x) + 7 * exp2(x) + 8 * ceil(x) + argmin(x));
  builder.output("z", Expression::apply("pow", {Expression::apply("ceil", {x}), 3}));
  const Formula typed(R"(in x[rows, cols]
    out y = log1p(x) + 2 * expm1(x) + 3 * softplus(x) + 4 * sin(x) + 5 * cos(x) +
            6 * log2(x) + 7 * exp2(x) + 8 * ceil(x) + argmin(x)
    out z = ceil(x) ** 3)");
  const Tensors inputs{{"x", {1.5, 0.25, 3}}};
  CHECK(interpreted(builder.finish().op(), 1, 3, inputs) == interpreted(typed.op(), 1, 3, inputs));

  CHECK_THROWS_WITH(Expression::apply("x + exp", {x}), containing("is not the name of a function"));
  CHECK_THROWS_WITH(Expression::apply("x", {}), containing("needs an argument"));
  builder.output("w", Expression::apply("log1q", {x}));
  CHECK_THROWS_WITH(builder.finish(), containing("did you mean 'log1p'?"));
}

void expect_same_program(const std::string& op, const std::string& model) {
  const auto program_of = [](const std::string& name) {
    const detail::Operation& operation = detail::find_operation(name);
    return operation.program(operation.signature(DType::bf16, {}));
  };
  const detail::Program got = program_of(op);
  const detail::Program wanted = program_of(model);
  const auto declaration = [](const Operand& operand) {
    return std::tuple(operand.name, operand.role, operand.extent, operand.dtype, operand.shape,
                      operand.default_value);
  };
  CHECK(std::ranges::equal(got.operands, wanted.operands, {}, declaration, declaration));

  // Nodes may come in another order, so equal ones get one number.
  std::map<std::tuple<detail::Action, detail::Size, std::vector<std::size_t>>, std::size_t> known;
  const auto results_of = [&](const detail::Program& program) {
    std::vector<std::size_t> numbers;
    for (const detail::Node& node : program.nodes) {
      std::vector<std::size_t> arguments;
      for (const detail::NodeId id : node.arguments) arguments.push_back(numbers[id]);
      numbers.push_back(
          known.try_emplace({node.action, node.width, arguments}, known.size()).first->second);
    }
    std::vector<std::size_t> results;
    for (const detail::Output& output : program.outputs) {
      results.push_back(numbers[output.value]);
      if (output.index) results.push_back(numbers[*output.index]);
    }
    return results;
  };
  CHECK(results_of(got) == results_of(wanted));
}

TEST_CASE("the builder says what the examples say") {
  FormulaBuilder f;
  const Expression cols = FormulaBuilder::cols();
  const auto expect_example = [&](const std::string& name) {
    CAPTURE(name);
    const Formula typed =
        Formula::load(ROWJIT_SOURCE_DIR "/docs/examples/formulas/" + name + ".row");
    expect_same_program(f.finish().op(), typed.op());
  };
  const auto angles = [&](const Expression& position, const Expression& width) {
    const Expression cosine = f.tensor("cosine", {"positions", width});
    return std::pair(cosine[position], f.tensor("sine", {"positions", width})[position]);
  };

  SECTION("named axes") {
    const Expression x = f.tensor("x", {"batch", "tokens", cols});
    const Expression shift = f.tensor("shift", {std::string("batch"), cols});
    const Expression scale = f.tensor("scale", {"batch", "cols"});
    f.output("y", (x - mean(x)) * rsqrt(var(x) + f.scalar("eps", 1e-6)) * (1 + scale) + shift);
    expect_example("adaln");
  }
  SECTION("slices and groups") {
    const Expression x = f.tensor("x", {"rows", 2 * cols});
    const Expression h = silu(x.slice(0, cols)) * x.slice(cols);
    const Expression scale = maximum(max(abs(h)).by(128), 1e-10) / 448;
    f.output("scale", scale, DType::f32);
    f.output("y", h / scale, DType::e4m3);
    expect_example("swiglu_fp8");
  }
  SECTION("a table that is written") {
    const Expression k = f.tensor("k", {"tokens", "heads", cols});
    const Expression n = k * rsqrt(mean(k * k) + 1e-6) * f.per_column("weight");
    const Expression position = f.tensor("position", {"tokens"}, DType::i64);
    const Expression slot = f.tensor("slot", {"tokens"}, DType::i64);
    const Expression half = cols / 2;
    const auto [c, s] = angles(position, half);
    const Expression a = n.slice(0, half);
    const Expression b = n.slice(half);
    f.output("cache", {{"slots", slot}, "heads", cols}, concat(a * c - b * s, b * c + a * s));
    expect_example("norm_rotary_cache");
  }
  SECTION("steps") {
    const Expression x = f.tensor("x", {"tokens", "heads", cols});
    const auto [c, s] = angles(f.tensor("position", {"tokens"}, DType::i64), cols / 2);
    const Expression a = x.slice(0, {}, 2);
    const Expression b = x.slice(1, {}, 2);
    f.output("y", interleave(a * c - b * s, b * c + a * s));
    expect_example("interleaved_rotary");
  }
  SECTION("several entries") {
    const Expression x = f.tensor("x", {"slots", cols});
    const Expression slot = f.tensor("slot", {"tokens", 8}, DType::i32);
    const Expression weight = f.tensor("weight", {"tokens", 8}, DType::f32);
    f.output("y", sum_entries(weight * where(slot >= 0, x[slot], 0)));
    expect_example("combine_experts");
  }
  SECTION("bits") {
    const Expression logits = f.matrix("logits");
    const Expression mask = f.tensor("mask", {"rows", ceil(cols / 32)}, DType::i32);
    f.output("y", where((repeat(mask, 32) >> FormulaBuilder::col() % 32) & 1, logits, -inf));
    expect_example("grammar_bitmask");
  }
  SECTION("selection") {
    const Expression group = cols / 8;
    const Expression score = sigmoid(f.matrix("logits"));
    const Expression biased = score + f.per_column("bias");
    const Expression merit = sum(pick(biased, top(biased, 2).by(group))).by(2);
    const Expression is_open = repeat(scatter(1, top(merit, 4), 8), group);
    const Expression experts = top(where(is_open, biased, -inf), 8);
    const Expression chosen = pick(score, experts);
    f.output("experts", experts);
    f.output("weights", chosen / sum(chosen) * f.scalar("scaling", 2.5), DType::f32);
    expect_example("grouped_router");
  }
  SECTION("and what none of them has") {
    const Expression x = f.tensor("x", {"tokens", "v1", cols});
    const Expression n = f.tensor("n", {"tokens"}, DType::i64);
    const Expression w = f.tensor("w", {"v1", {"sets", n % 2}, cols});
    const Expression b = f.tensor("b", {"v1", cols}, {}, 0);
    f.output("y", cast(load(x, FormulaBuilder::col() < n, 0) * w + b, DType::u8));
    f.output("z", {"v1", "tokens", 4}, cast(concat(x.slice(-2), 7, sum(x)), DType::i32));
    expect_same_program(f.finish().op(), Formula(R"(
      in x[tokens, v1, cols], n[tokens]: i64, w[v1, sets at n % 2, cols], b[v1, cols]? = 0
      out y = u8(load(x, col < n, 0) * w + b)
      out z[v1, tokens, 4] = i32(concat(x[-2:], 7, sum(x))))")
                                             .op());
  }
}

TEST_CASE("the builder takes no more from a shape than its axes") {
  FormulaBuilder builder;
  const Expression x = builder.matrix("x");
  const Expression n = builder.integer("n");
  for (const char* axis : {"cols]\nout z = x #", "a, b", "a at n", ""}) {
    CHECK_THROWS_WITH(builder.tensor("t", {axis}), containing("is not a name"));
    CHECK_THROWS_WITH(builder.output("y", {{axis, n}}, x), containing("is not a name"));
  }
  CHECK_THROWS_WITH(builder.tensor("t", {}), containing("needs an axis or a width"));
  CHECK_THROWS_WITH((x + 1).by(2), containing("straight after a reduction"));
  CHECK_THROWS_WITH(sum(x).by(2).by(2), containing("goes once"));
  builder.output("y", {"rows", n}, x);
  CHECK_THROWS_WITH(builder.finish(), containing("a width must be made of cols and numbers"));
}

TEST_CASE("the builder writes keywords, and the row's number") {
  FormulaBuilder builder;
  const Expression x = hadamard(builder.matrix("x")).by(2);
  builder.output("token", sample(x, 7, FormulaBuilder::row()).with("top_p", 0.5).with("top_k", 1));
  CHECK(interpreted(builder.finish().op(), 1, 4, {{"x", {1, 1, 3, -2}}}).at("token") == Numbers{3});
  CHECK_THROWS_WITH(x.with("top_p=1, top_k", 2), containing("is not a keyword"));
  builder.scalar("row");
  CHECK_THROWS_WITH(builder.finish(), containing("row() is hidden"));
}

TEST_CASE("the builder takes long and shared expressions, and refuses what the text would") {
  FormulaBuilder builder;
  Expression x = builder.matrix("x");
  for (int i = 0; i < 100; ++i) x = -(x + x) / 2;
  builder.output("y", x);
  CHECK(interpreted(builder.finish().op(), 1, 1, {{"x", {3}}}).at("y") == Numbers{3});
  CHECK_THROWS_WITH(builder.matrix("a\nout b = x"), containing("is not a name"));
  CHECK_THROWS_WITH(builder.scalar("col"), containing("a meaning of its own"));
  builder.output("z", pick(x, 0.5));
  CHECK_THROWS_WITH(builder.finish(),
                    containing("must be an integer") && containing("out z = pick("));
  const auto grow = [&] {
    for (int i = 0; i < 1000; ++i) x = -x;
  };
  CHECK_THROWS_WITH(grow(), containing("at most 500"));
}

}  // namespace
}  // namespace rowjit::testing
