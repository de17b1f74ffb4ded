// What formulas mean, against values worked out by hand.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "common/catch.hpp"
#include "common/host_call.hpp"
#include "common/temp_dir.hpp"
#include "ir/traversal.hpp"
#include "lang/syntax.hpp"
#include "ops/catalog/catalog.hpp"
#include "support/files.hpp"

namespace rowjit::testing {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();

void expect(const Numbers& got, const Numbers& expected) {
  REQUIRE(got.size() == expected.size());
  for (std::size_t i = 0; i < got.size(); ++i) CHECK_THAT(got[i], near(expected[i], 1e-6));
}

// Of an expression over the row x = (3, -1, 4, 2).
Numbers value_of(const std::string& expression) {
  const Formula formula("in x[rows, cols]\nout y: f32 = " + expression);
  return interpreted(formula.op(), 1, 4, {{"x", {3, -1, 4, 2}}}).at("y");
}

int exchanges_of(const std::string& op) {
  const detail::Operation& operation = detail::find_operation(op);
  return detail::reduction_depth(operation.program(operation.signature(DType::f32, {})));
}

TEST_CASE("operators bind as in Python") {
  const std::map<std::string, double> cases{
      {"1 + 2 * 3", 7},   {"2 - 3 - 4", -5},         {"2 - (3 - 4)", 3},  {"1 / 2 / 4", 0.125},
      {"-2 ** 2", -4},    {"2 ^ 3 ^ 2", 512},        {"2 **\n -2", 0.25}, {"- - 3", 3},
      {"+3 * -.5", -1.5}, {"1e-1 + 1.E+1", 10.1},    {"not 1 < 2", 0},    {"1 or 1 and 0", 1},
      {"1 + 1 == 2", 1},  {"(1 < 2) + (2 >= 2)", 2}, {"9 ** 0.5", 3},     {"0 ** 0", 1}};
  for (const auto& [expression, expected] : cases) {
    CAPTURE(expression);
    expect(value_of(expression), {expected});
  }
}

TEST_CASE("each function has its usual value") {
  const Tensors cases{{"exp(1)", {2.7182818}},
                      {"log(10)", {2.3025851}},
                      {"expm1(1e-10)", {1e-10}},
                      {"exp2(-1.5)", {0.3535534}},
                      {"log1p(1)", {0.6931472}},
                      {"log2(10)", {3.3219281}},
                      {"softplus(1)", {1.3132617}},
                      {"sin(1)", {0.8414710}},
                      {"cos(1)", {0.5403023}},
                      {"ceil(x / 2)", {2, 0, 2, 1}},
                      {"argmin(x)", {1}},
                      {"argmin(x > 3)", {0}},
                      {"sqrt(2)", {1.4142136}},
                      {"rsqrt(16)", {0.25}},
                      {"tanh(1)", {0.7615942}},
                      {"erf(1)", {0.8427008}},
                      {"sigmoid(1)", {0.7310586}},
                      {"silu(2)", {1.7615942}},
                      {"gelu(1)", {0.8413447}},
                      {"gelu_tanh(1)", {0.8411920}},
                      {"pow(2, 1.5)", {2.8284271}},
                      {"pi", {3.1415927}},
                      {"abs(x)", {3, 1, 4, 2}},
                      {"sign(x)", {1, -1, 1, 1}},
                      {"relu(x)", {3, 0, 4, 2}},
                      {"round(x / 2)", {2, 0, 2, 1}},
                      {"floor(x / 2)", {1, -1, 2, 1}},
                      {"i64(x / 2)", {1, 0, 2, 1}},
                      {"clamp(x, 0, 3)", {3, 0, 3, 2}},
                      {"minimum(x, col)", {0, -1, 2, 2}},
                      {"maximum(x, 2.5)", {3, 2.5, 4, 2.5}},
                      {"where(col >= 2, x, -inf)", {-inf, -inf, 4, 2}},
                      {"bf16(257)", {256}},
                      {"f16(2049)", {2048}},
                      {"e4m3(x * 150)", {448, -144, 448, 288}},
                      {"e5m2(9)", {8}},
                      {"i8(x * 50.5)", {127, -50, 127, 101}},
                      {"sum(x)", {8}},
                      {"mean(x)", {2}},
                      {"max(x)", {4}},
                      {"min(x)", {-1}},
                      {"var(x)", {3.5}},
                      {"norm(x)", {5.4772256}},
                      {"logsumexp(x)", {4.4120783}},
                      {"argmax(x)", {2}},
                      {"argmax(x > 0)", {0}},
                      {"sum(x > 0)", {3}},
                      {"sum(2)", {8}},
                      {"pick(x, cols - 1)", {2}},
                      {"pick(softmax(x), 2)", {0.6622724}},
                      {"pick(log_softmax(x), 2)", {-0.4120783}},
                      {"x - pick(x, 0)", {0, -4, 1, -1}}};
  for (const auto& [expression, expected] : cases) {
    CAPTURE(expression);
    expect(value_of(expression), expected);
  }
  CHECK(std::isnan(value_of("pick(x, cols)")[0]));
}

TEST_CASE("a function's name is free for an input, a variable or an output") {
  const Formula formula(R"(
    in sin[rows, cols], cos[cols], log2 = 3
    ceil = sin * cos + log2
    out softplus = ceil(ceil / 2)
    out argmin = argmin(softplus))");
  CHECK(interpreted(formula.op(), 1, 2, {{"sin", {2, 1}}, {"cos", {3, -2}}}) ==
        Tensors{{"softplus", {5, 1}}, {"argmin", {1}}});
}

TEST_CASE("the manual names every function and reduction that formulas have") {
  const std::string page = detail::read_file(ROWJIT_SOURCE_DIR "/docs/formulas.md", 1 << 20);
  const auto expect_named = [&](detail::Name name) {
    if (!name.is_word || !detail::is_valid_name(name.text)) return;
    const std::string quoted = "`" + std::string(name.text);
    CHECK_THAT(page, containing(quoted + "`") || containing(quoted + "("));
  };
  for (const auto& function : detail::all_functions()) expect_named(function.name);
  for (const auto& reduction : detail::all_reductions()) expect_named(reduction.name);
}

TEST_CASE("inputs and outputs of every extent") {
  const Formula formula(R"(
    in s = 10, t[rows], w[cols], x[rows, cols]
    out scaled = x * w + t
    out filled[rows, cols] = t * s
    out first = argmax(x)
    out is_large = x > 2
    out columns = mean_rows(x) * w - sum_rows(w)
    out ratio = sum_rows(sum(x)) / sum_rows(t) + rows)");
  const Tensors outputs =
      interpreted(formula.op(), 2, 2, {{"x", {1, 2, 4, 3}}, {"w", {2, 4}}, {"t", {1, 4}}});
  CHECK(outputs == Tensors{{"scaled", {3, 9, 12, 16}},
                           {"filled", {10, 10, 40, 40}},
                           {"first", {1, 0}},
                           {"is_large", {0, 0, 1, 1}},
                           {"columns", {1, 2}},
                           {"ratio", {4}}});
  CHECK(operation(formula.op()).operands.front().name == "x");
}

TEST_CASE("a per-row input with no axes serves every row") {
  const Formula formula("in x[rows, cols], t[rows]\nout y = x * t");
  CHECK(interpreted(formula.op(), 2, 1, {{"x", {1, 2}}, {"t", {3}}}).at("y") == Numbers{3, 6});
}

TEST_CASE("a declared dtype binds, and a number without a default must be given") {
  const Formula formula("in x[rows, cols]: f32, gain\nout y: bf16 = x * gain");
  CHECK_THROWS_WITH(plan_of({formula.op(), 8, DType::f16}), containing("x is f16; it must be f32"));
  CHECK_THROWS_WITH(plan_of({formula.op(), 8, DType::f32, {{"y", "f32"}}}),
                    containing("it must be bf16"));
  CHECK_THROWS_WITH(interpreted(formula.op(), 1, 1, {{"x", {1}}}), "formula: gain is missing");
}

TEST_CASE("softmax and variance take one exchange when they are written out") {
  const auto exchanges = [](const std::string& body) {
    return exchanges_of(Formula("in x[rows, cols], t\n" + body).op());
  };
  CHECK(exchanges("m = max(x)\ne = exp(x - m)\nout y = e / sum(e)") == 1);
  CHECK(exchanges("out y = exp(x / t - max(x / t)) / sum(exp(x / t - detach(max(x / t))))") == 1);
  CHECK(exchanges("d = x - mean(x)\nout y = d * rsqrt(mean(d * d))") == 1);
  CHECK(exchanges("out y = sum((x - sum(x) / cols) ** 2)") == 1);
  CHECK(exchanges("out y = sum(exp(x - max(x * t)))") == 2);
  expect(value_of("sum(exp(x - max(x)))"), {1.5099527});
  expect(value_of("mean((x - mean(x)) ^ 2)"), {3.5});
  CHECK(value_of("where(sum(exp(x - inf - max(x - inf))) > 0, 0, max(x - inf))") == Numbers{-inf});
}

TEST_CASE("a backward takes few exchanges") {
  const std::map<std::string, int> cases{{"gated_rms_norm", 1}, {"cosine_similarity", 1},
                                         {"l2_normalize", 2},   {"z_score", 2},
                                         {"min_max", 2},        {"sink_softmax", 2}};
  for (const auto& [name, most] : cases) {
    CAPTURE(name);
    const auto file = std::filesystem::path(ROWJIT_SOURCE_DIR) / "docs/examples/formulas" / name;
    CHECK(exchanges_of(Formula::load(file.string() + ".row").backward_op()) == most);
  }
  for (const char* body : {"e = exp(x - max(x))\nout y = e / sum(e)",
                           "d = x - mean(x)\nout y = d * rsqrt(mean(d ** 2))"}) {
    CHECK(exchanges_of(Formula(std::string("in x[rows, cols]\n") + body).backward_op()) == 2);
  }
}

TEST_CASE("a count is f32, unless it is declared") {
  const std::map<std::string, DType> cases{{"y = sum(x > 0)", DType::f32},
                                           {"y = sum((x > 0) * (x < 1)) + 1", DType::f32},
                                           {"y = max(where(x > 0, col, 0))", DType::f32},
                                           {"y = min(where(x > 0, col, inf))", DType::f32},
                                           {"y = floor(sum(x > 0) / 2)", DType::f32},
                                           {"y = ceil(sum(x > 0) / 2)", DType::f32},
                                           {"y = argmin(x)", DType::i64},
                                           {"y = floor(x)", DType::bf16},
                                           {"y = sum_rows(x > 0)", DType::f32},
                                           {"y = col - argmax(x)", DType::f32},
                                           {"y: i32 = sum(x > 0) * 2 - cols", DType::i32},
                                           {"y: bf16 = sum(x > 0)", DType::bf16},
                                           {"y = (x > 0) * 2", DType::bf16},
                                           {"y = mean(x > 0)", DType::bf16},
                                           {"y = x * sum(x > 0)", DType::bf16}};
  for (const auto& [output, dtype] : cases) {
    CAPTURE(output);
    const Formula formula("in x[rows, cols]\nout " + output);
    CHECK(operands_of({formula.op(), 8, DType::bf16}).back().dtype == dtype);
  }
  CHECK_THROWS_WITH(Formula("in x[rows, cols]\nout y: i32 = sum(x > 0) / 2"),
                    containing("is an integer, but its value is not"));
}

TEST_CASE("a default may be infinite, and so may a call's number") {
  const Formula formula(
      "in x[rows, cols], fill = -inf, turn = +pi\nout y = where(x > 0, turn, fill)");
  const double inf = std::numeric_limits<double>::infinity();
  CHECK(interpreted(formula.op(), 1, 2, {{"x", {0, 1}}}).at("y") == Numbers{-inf, 3.14159265F});
  CHECK(interpreted(formula.op(), 1, 1, {{"x", {0}}, {"fill", {inf}}}).at("y") == Numbers{inf});
  CHECK_THROWS_WITH(interpreted(formula.op(), 1, 1, {{"x", {0}}, {"fill", {1e39}}}),
                    containing("finite in f32"));
  CHECK_THROWS_WITH(Formula("in x[rows, cols], fill = nan"), containing("a default cannot be nan"));
}

TEST_CASE("a check sees through a mask, and counts what it cannot judge") {
  std::array<float, 4> x{0.1F, 0.7F, -1e9F, 0.3F};
  std::array<float, 4> wrong{0.25, 0.25, 0.25, 0.25};
  const auto checked = [&](const std::string& body) {
    const Formula formula("in x[rows, cols]\nz = x * 0.3\nout y = " + body);
    return check(formula.op(), {{"x", View{x.data(), DType::f32, {4}}},
                                {"y", View{wrong.data(), DType::f32, {4}}}})
        .front();
  };
  CHECK(checked("softmax(z)").mismatches == 4);
  CHECK(checked("z / sum(sqrt(max(z) - z))").mismatches == 4);
  CHECK(checked("1 / (max(z) - z)").unjudged == 1);
}

TEST_CASE("the dtypes of outputs that declare none") {
  const auto dtype_of = [](const std::string& value) {
    const Formula formula("in x[rows, cols], n[rows]: i64\nout y" + value);
    return name_of(operands_of({formula.op(), 8, DType::bf16}).back().dtype.value());
  };
  CHECK(dtype_of(" = sum(x)") == "bf16");
  CHECK(dtype_of(" = sum_rows(n > 0)") == "f32");
  CHECK(dtype_of(" = f32(x)") == "f32");
  CHECK(dtype_of(" = i8(x)") == "i8");
  CHECK(dtype_of(" = detach(n * (n > 0))") == "i64");
  CHECK(dtype_of(": i32 = n > 0") == "i32");
}

TEST_CASE("the manual shows its examples as they are") {
  const std::filesystem::path docs = std::filesystem::path(ROWJIT_SOURCE_DIR) / "docs";
  const std::string page = detail::read_file(docs / "formulas.md", 1 << 20);
  for (const char* file : {"gated_rms_norm.row", "focal_loss.row", "sink_softmax.row"}) {
    CHECK_THAT(page, containing(Formula::load(docs / "examples/formulas" / file).text()));
  }
}

TEST_CASE("files as people save them") {
  const std::string plain = "in x[rows, cols], w[cols]\nout y = x * w";
  const auto kernel = [](const Formula& formula) {
    const std::string source = source_of({formula.op(), 64});
    return source.substr(source.find("(Rows"));
  };
  std::string wide = "\xff\xfe";
  for (const char c : plain + "\r\n") wide += std::string{c, '\0'};
  const TempDir dir;
  for (const std::string& text :
       {"\xef\xbb\xbf" + plain, wide,
        std::string(
            "# caf\xe9\r\n\r\nin x[rows,cols],\r\n\tw[cols] # \xce\xb1\rout y = (x\n * w)\n\n"),
        std::string("in\xc2\xa0x[rows, cols]\nin w[cols]\nout y = x *\n w # last")}) {
    detail::write_file(dir.path() / "formula.row", text);
    CHECK(kernel(Formula::load(dir.path() / "formula.row")) == kernel(Formula(plain)));
  }
}

TEST_CASE("a formula is known by its text and its name") {
  const std::string text = "in x[rows, cols]\nout y = x";
  CHECK(Formula(text).op() == Formula(text).op());
  CHECK(Formula(text).op() != Formula(text + " + 1").op());
  CHECK(Formula(text, "softmax").op() != "softmax");
  CHECK(operation(Formula(text, "dir/a b*/\n#c.row").op()).name == "__c");
}

TEST_CASE("an optional input has its default where a call leaves it out") {
  const Formula typed(R"(
    in keep[rows, cols]?: bool = 1, x[rows, cols], bias[cols]? = 0, length[rows]: i64? = cols
    in other[rows, cols]? = 2 * x
    out y = where(keep and col < length, x + bias + other, -1)
    out last = length - 1)");
  FormulaBuilder builder;
  const Expression keep = builder.matrix("keep", DType::boolean, 1);
  const Expression x = builder.matrix("x");
  const Expression bias = builder.per_column("bias", {}, 0);
  const Expression length = builder.per_row("length", DType::i64, FormulaBuilder::cols());
  const Expression other = builder.matrix("other", {}, 2 * x);
  builder.output("y", where(keep && FormulaBuilder::col() < length, x + bias + other, -1));
  builder.output("last", length - 1);

  const Tensors inputs{{"x", {1, 2, 3}}, {"keep", {0, 1, 1}},  {"bias", {10, 20, 30}},
                       {"length", {2}},  {"other", {0, 0, 0}}, {"dy", {1, 1, 1}}};
  for (const Formula& formula : {typed, builder.finish()}) {
    const auto with = [&](const char* input) {
      return interpreted(formula.op(), 1, 3, inputs, {{input, "true"}}).at("y");
    };
    CHECK(interpreted(formula.op(), 1, 3, inputs) == Tensors{{"y", {3, 6, 9}}, {"last", {2}}});
    CHECK(with("keep") == Numbers{-1, 6, 9});
    CHECK(with("bias") == Numbers{13, 26, 39});
    CHECK(with("length") == Numbers{3, 6, -1});
    CHECK(with("other") == Numbers{1, 2, 3});
    CHECK(interpreted(formula.backward_op(), 1, 3, inputs) == Tensors{{"dx", {3, 3, 3}}});
    CHECK(interpreted(formula.backward_op(), 1, 3, inputs, {{"other", "true"}}) ==
          Tensors{{"dx", {1, 1, 1}}, {"dother", {1, 1, 1}}});
  }
}

TEST_CASE("integer operators bind as in Python, and bitwise ones join conditions") {
  const Formula typed(R"(in x[rows, cols]
    out y = x * (1 | 2 + 3 << 1 & 7 * 5 // 2 % 9 + 7 | ~col >> 1 & xor(cols, 7))
    out z = (x > 1) & ~(x > 3) | xor(x > 1, x > 0))");
  FormulaBuilder builder;
  const Expression x = builder.matrix("x");
  const Expression low = ((Expression(2) + 3) << 1) & (floor_divide(Expression(35), 2) % 9 + 7);
  builder.output("y",
                 x * (1 | low | ((~FormulaBuilder::col() >> 1) & (FormulaBuilder::cols() ^ 7))));
  builder.output("z", ((x > 1) & ~(x > 3)) | ((x > 1) ^ (x > 0)));
  for (const Formula& formula : {typed, builder.finish()}) {
    CHECK(interpreted(formula.op(), 1, 3, {{"x", {1, 2, 4}}}) ==
          Tensors{{"y", {15, 30, 60}}, {"z", {1, 1, 0}}});
    CHECK(operation(formula.op()).operands.back().dtype == DType::boolean);
  }
}

TEST_CASE("a default has its input's dtype, and no gradient if that has none") {
  const Formula formula("in x[rows, cols], b[rows]?: i8 = sum(x)\nout z = exp(sum_rows(b))");
  CHECK(interpreted(formula.op(), 1, 2, {{"x", {0.125, 0.25}}}).at("z") == Numbers{1});
  const Tensors inputs{{"x", {1, 2}}, {"dz", {1}}};
  CHECK(interpreted(formula.backward_op(), 1, 2, inputs).at("dx") == Numbers{0, 0});
}

TEST_CASE("the interpreter refuses integers whose last bits it may have lost") {
  const Formula formula("in x[rows, cols], m[rows]: i64\nout y = (m >> 1) & 0x1e+1");
  CHECK(interpreted(formula.op(), 1, 1, {{"x", {0}}, {"m", {0x1p52 + 42}}}).at("y") == Numbers{21});
  CHECK_THROWS_WITH(interpreted(formula.op(), 1, 1, {{"x", {0}}, {"m", {0x1p60}}}),
                    containing("only below 2^53, but '>>' got"));
}

}  // namespace
}  // namespace rowjit::testing
