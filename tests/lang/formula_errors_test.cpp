// What the parser makes of bad text.
#include <regex>

#include "common/catch.hpp"
#include "common/random_formulas.hpp"
#include "rowjit/rowjit.hpp"
#include "support/format.hpp"

namespace rowjit::testing {
namespace {

const std::string start = "in x[rows, cols], w[cols], t[rows]\n";

std::string repeated(const std::string& text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

TEST_CASE("an error gives the line, the column and the cause") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"out y = x * ww", "2:13: unknown name 'ww'; did you mean 'w'?"},
      {"\r\n# note\r\nout y = epx(x)", "4:9: unknown function 'epx'; did you mean 'exp'?"},
      {"out y = max(x, 0)", "2:9: max takes 1 argument, not 2; maximum takes two"},
      {"out y = sum_rows()", "2:9: sum_rows takes 1 argument, not 0"},
      {"out y = (x + 1\nout z = x", "3:1: expected ')' for the '(' at 2:9, but found 'out'"},
      {"out y = x +", "2:12: expected a value, but found the end of the formula"},
      {"out y = x x", "2:11: expected the end of the line, but found 'x'"},
      {"out y x", "2:7: expected '=', but found 'x'"},
      {"out y = 1.0f * x", "2:9: '1.0f' is not a number"},
      {"out y = 1e39 * x", "2:9: '1e39' is out of the range of f32"},
      {"out y = 0 < x < 1", "2:15: comparisons do not chain"},
      {"out y = x[0]", "2:10: to take one column, write pick(x, column)"},
      {"out y = x; asm()", "2:10: unexpected character ';'"},
      {"out y = x > 0 && x < 1", "2:15: unexpected '&&'; did you mean 'and'?"},
      {"out y = !x", "2:9: unexpected character '!'; did you mean 'not'?"},
      {"out y = x & x", "2:11: '&' takes integers, or conditions in parentheses"},
      {"out y = sample(x, 1)", "2:9: sample takes 3 arguments, not 2"},
      {"out y = sample(x, t, 0)", "2:9: the seed of sample must be an integer"},
      {"out y = sample(t, 1, 0)", "2:9: the logits of sample must vary along the row"},
      {"out y = uniform(col, 0)", "2:9: the seed of uniform varies along the row"},
      {"out y = filter(x, top_p=w)", "2:9: the top_p of filter varies along the row"},
      {"out y = filter(x, topp=t)", "2:19: unknown keyword 'topp'; did you mean 'top_p'?"},
      {"out y = filter(x, top_k=1, top_k=2)", "2:28: top_k= comes twice"},
      {"out y = filter(top_k=1, x)", "2:25: expected a keyword after top_k="},
      {"out y = filter(x, joint=t)", "2:9: joint= takes the number 0 or 1"},
      {"out y = filter(filter(filter(filter(filter(x)))))",
       "2:9: a formula may call sample and filter at most 4"},
      {"out y = hadamard(x[:6])", "2:9: hadamard takes a power of two of columns, not 6"},
      {"out y = x % 2", "2:11: '%' takes integers; cast a float"},
      {"out y = x * 0xfg", "2:13: '0xfg' is not a number"},
      {"out y = x * 0x20000000000000", "2:13: '0x20000000000000' is too large"},
      {"in b[rows]? = max(x * max(x * max(x * max(x * max(x)))))\n"
       "out y = max(x * max(x * max(x * max(x * b))))",
       "3:9: at most 8 reductions may wait"},
      {"out y = \xce\xb1", "2:9: only a comment may have characters that are not ASCII"},
      {"out __global__ = x", "2:5: a name must start with a letter"},
      {"out x = x", "2:5: there is an input or output called x already"},
      {"out y = x\ny = y * 2", "3:1: y is an output already"},
      {"in a: i64 = 1e30", "2:4: a is an integer, but its default is 1e+30"},
      {"in scratch", "2:4: scratch is the name of"},
      {"in a[cols, rows]", "2:12: the row's own axis, cols, must come last"},
      {"in a[rows]: bf61", "2:13: unknown dtype 'bf61'; did you mean 'bf16'?"},
      {"in a[rows] = 1", "2:12: only a scalar can have a default"},
      {"in a[rows]?", "2:12: expected '=', and the value for a call that leaves it out"},
      {"in a? = 1", "2:5: a number needs no '?'"},
      {"in a[rows]? = w", "2:4: a is per row, but its default is per column"},
      {"in a[rows]? = a", "2:15: unknown name 'a'"},
      {"in a[rows]? = sum_rows(t)", "2:4: the default of a cannot be a sum over rows"},
      {"in a[rows]?: i64 = 0.5", "2:4: a is an integer, but its default is not"},
      {"out y[rows]? = t", "2:12: expected '=', but found '?'"},
      {"in a: i64 = 0.5", "2:4: a is an integer, but its default is 0.5"},
      {"out y = late\nin late", "2:9: unknown name 'late'"},
      {"out y = pick(x, t)", "2:9: the column of a pick must be an integer"},
      {"out y = x[:cols / 2] + x", "2:22: a row of cols / 2 columns meets one of cols columns"},
      {"out y = x[:64] * x[64:]", "2:16: a row of 64 columns meets one of cols - 64 columns"},
      {"out y = x[cols:]", "2:10: the slice from cols to cols must lie within"},
      {"out y = x[:t]", "2:12: the end of a slice must be made of cols and numbers"},
      {"out y = x[:cols * cols]", "2:12: the end of a slice must be made of"},
      {"out y = x[::-1]", "2:13: the step of a slice must be a number of at least 1"},
      {"out y = x[:, :4]", "2:12: a slice is of the row"},
      {"out y = t[:2]", "2:10: this is the same along the row"},
      {"out y[rows, 4] = x", "2:5: y is declared with 4 columns, but its value has cols"},
      {"out y = sum(x, by=0)", "2:9: by=0 must be at least 1"},
      {"out y = sum(x, by=1.5)", "2:19: 3 / 2 must be a whole number"},
      {"out y = sum(x, by=cols - 1)", "2:9: by=cols - 1 must be a number, or a fraction"},
      {"out y = sum(x[:10], by=3)", "2:9: by=3 must be a power of two, or divide"},
      {"out y = exp(x, by=2)", "2:9: exp takes no by="},
      {"out y = sum(x, dim=2)", "2:16: unknown keyword 'dim'"},
      {"out y = top(x)", "2:9: top takes 2 arguments, not 1"},
      {"out y = top(x, 8193)", "2:9: top takes a number of winners from 1 to 8192"},
      {"out y = top(x, 5, by=4)", "2:9: top cannot take 5 of 4 columns"},
      {"out y = concat(x)", "2:9: concat takes 2 arguments or more, not 1"},
      {"out y = repeat(x, cols)", "2:9: cols columns cannot be repeated cols times"},
      {"out y = repeat(repeat(x, 100000), 100000)", "2:5: the numbers in a size may be at most"},
      {"out y = load(x * 2, t > 0, 0)", "2:9: load takes an input"},
      {"out y = load(x, x > 0, 0)", "2:9: the condition of a load must be known before"},
      {"out y = sum_entries(x)", "2:9: sum_entries takes the rows of a table"},
      {"in a[b, b, cols]", "2:9: the axis b comes twice"},
      {"in a[b]? = 0", "2:4: a has the axis b, so an input that is not optional must"},
      {"in a[b]\nout y = x",
       "3:5: y lacks the axis b; declare it with that, as in [rows, b, cols]"},
      {"in a[n, cols]\nout y = a[t]", "3:9: the index of a must be an integer"},
      {"in a[n, cols]\nout y = a[0] + a", "3:16: a is read by index, so it cannot also"},
      {"in a[n, cols]\nout y = a[top(x, 2)]", "3:5: y has a row for each of several indices"},
      {"in a[n, cols]\nout y = a[top(x, 33)]", "3:9: a row can read a at up to 32 indices"},
      {"out y[n at 0, cols] = x", "2:5: y lacks the axis rows"},
      {"out y[rows at 0, cols] = x", "2:12: rows may stand for several axes"},
      {"out y[rows] = x", "2:5: y is declared as per row, but its value is a matrix"},
      {"out y: i64 = sum(x)", "2:5: y is an integer, but its value is not"},
      {"out y = w * 2", "2:5: y is the same in every row"},
      {"out y = x / sum_rows(t)", "2:11: a sum over rows is known only after the last row"},
      {"out y = max(sum_rows(t))", "2:9: a sum over rows is known only after the last row"},
      {"out y = sqrt(sum_rows(x))", "2:9: sums of columns can only be added"},
      {"out y = w / sum_rows(x)", "2:11: sums of columns can only be added"},
      {"out y = sum_rows(sum_rows(x))", "2:9: this is summed over rows already"},
      {"y = x", "2:1: a formula needs an output"}};
  for (const auto& [text, message] : cases) {
    CHECK_THROWS_WITH(Formula(start + text, "f.row"), containing("f.row:" + message));
  }
  CHECK_THROWS_WITH(Formula("in x[rows, cols]? = 0\nout y = x"), containing("is not optional"));
  CHECK_THROWS_WITH(Formula(""), containing("formula:1:1: a formula needs a matrix input"));
  CHECK_THROWS_WITH(Formula(start + "out y = argmax(x)").backward_op(),
                    containing("no output is a float"));
}

TEST_CASE("a row length at which a size would have to be rounded is refused") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"x[:cols // 4 * 4]", "cols / 4 must be a whole number"},
      {"max(x, by=8)[-3:4]", "cols / 8 must be a whole number"},
      {"repeat(max(x, by=4), 2)", "cols / 4 must be a whole number"},
      {"x[::4]", "the step 4 must divide the cols columns"},
      {"x[31 - cols:]", "-cols + 31 counts from the end"}};
  for (const auto& [value, message] : cases) {
    const Formula formula(formatted("{}out y = {}", start, value));
    CHECK_THROWS_WITH(plan_of({formula.op(), 30}), containing(message));
    CHECK_NOTHROW(plan_of({formula.op(), 32}));
  }
  CHECK_NOTHROW(plan_of({Formula(start + "out y = x[-cols / 2:] + x[:-cols / 2]").op(), 6}));
  CHECK_NOTHROW(plan_of({Formula(start + "out y = x - pick(x, top(x, 1, by=4))").op(), 8}));
}

TEST_CASE("each limit is reached, and one more is refused") {
  const auto expect_limit = [](int limit, const auto& text_for) {
    CAPTURE(limit);
    const Formula formula(start + text_for(limit));
    CHECK_FALSE(source_of({formula.op(), 4096}).empty());
    CHECK_FALSE(source_of({formula.backward_op(), 4096}).empty());
    CHECK_THROWS_WITH(Formula(start + text_for(limit + 1)), containing(std::to_string(limit)));
  };
  const auto numbered = [](int count, const char* line) {
    std::string text;
    for (int i = 0; i < count; ++i)
      text += std::regex_replace(line, std::regex("#"), std::to_string(i));
    return text + "out y = x\n";
  };
  expect_limit(64, [](int n) { return "out y = " + repeated("(", n) + "x" + repeated(")", n); });
  expect_limit(64, [](int n) { return "out y = " + repeated("-", n) + "x"; });
  expect_limit(64, [](int n) { return "out " + repeated("y", n) + " = x"; });
  expect_limit(500, [](int n) { return "out y = x" + repeated(" * x", n); });
  expect_limit(500, [](int n) { return repeated("x = x * x\n", n) + "out y = x"; });
  expect_limit(32, [&](int n) { return numbered(n - 4, "in a#[rows, cols]\nx = x * a#\n"); });
  expect_limit(24, [&](int n) { return numbered(n, "t = t + sum(x * #)\n"); });
  expect_limit(8, [&](int n) { return numbered(n, "x = x / max(x)\n"); });
  expect_limit(8, [&](int n) { return numbered(n, "out c# = sum_rows(x * #)\n"); });
  expect_limit(262144, [](int n) { return "out y = x" + std::string(n - start.size() - 9, '\n'); });
  CHECK_THROWS_WITH(Formula(start + "y = " + repeated("f(", 100'000)), containing("nest at most"));
}

TEST_CASE("damaged formulas are refused with a place, or give a kernel") {
  const std::vector<std::string> splinters{"(",
                                           ")",
                                           "[",
                                           "]",
                                           ",",
                                           ":",
                                           "=",
                                           "\n",
                                           "#",
                                           "-",
                                           "**",
                                           "1e",
                                           ".",
                                           "rows",
                                           "col",
                                           "in ",
                                           "out ",
                                           "sum_rows",
                                           "mean_rows(x)",
                                           "argmax(x)",
                                           "i64",
                                           "bool",
                                           "not ",
                                           "\xff",
                                           {'\0'}};
  RandomFormulas random(1, RandomFormulas::Kind::any);
  const std::regex place("^formula:[0-9]+:[0-9]+: .");
  int accepted = 0;
  for (int i = 0; i < 4000; ++i) {
    std::string text = random.next();
    for (int edits = 1 + random.below(3); edits > 0; --edits) {
      const std::string own = text.substr(random.below(text.size()), random.below(12));
      const std::size_t at = random.below(text.size());
      const std::size_t length = random.below(4);
      text.replace(at, length,
                   random.below(2) == 0 ? own : splinters[random.below(splinters.size())]);
    }
    INFO(text);
    std::string op;
    try {
      op = Formula(text).op();
    } catch (const Error& error) {
      REQUIRE(std::regex_search(error.what(), place));
      continue;
    }
    const Operand first = operation(op).operands.front();
    REQUIRE_FALSE(source_of({op, 1000, first.dtype.value_or(DType::bf16)}).empty());
    ++accepted;
  }
  CHECK(accepted > 50);
}

}  // namespace
}  // namespace rowjit::testing
