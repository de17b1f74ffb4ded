#include "common/random_formulas.hpp"

#include "support/format.hpp"

namespace rowjit::testing {
namespace {

const std::vector<std::string> elementwise{"($o + $a)",
                                           "($a - $o)",
                                           "($o * $a)",
                                           "($a * $o)",
                                           "($o / (abs($a) + 1))",
                                           "($a / (1 + $o ^ 2))",
                                           "-$o",
                                           "exp(tanh($o))",
                                           "log(1 + abs($o))",
                                           "sqrt($o ** 2 + 1)",
                                           "rsqrt(2 + sigmoid($o))",
                                           "erf($o)",
                                           "log1p($o ^ 2)",
                                           "expm1(tanh($o))",
                                           "exp2(sin($o))",
                                           "log2(2 + cos($o))",
                                           "softplus($o)",
                                           "silu($o)",
                                           "gelu($o)",
                                           "gelu_tanh($o)",
                                           "relu($o)",
                                           "minimum($o, $a)",
                                           "maximum($a, $o)",
                                           "clamp($o, -1, 1.5)",
                                           "pow(1 + sigmoid($o), tanh($a))",
                                           "tanh($o) ^ 3",
                                           "where($o > 0.25, $a, $a)",
                                           "where($r < 0 or not $r <= 1, $o, $a)",
                                           "($o * ($r != 7 and n >= 0))"};

const std::vector<std::string> rounding{"bf16($o)", "f16($o)",       "e4m3($o)",   "e5m2($o)",
                                        "i8($o)",   "round($o)",     "floor($o)",  "ceil($o)",
                                        "sign($o)", "ceil_pow2($o)", "detach($o)", "i64($o) * 0.5"};

const std::vector<std::string> only_matrices{"($m * w)",
                                             "($r + w)  * x",
                                             "where(col < n, $m, $r)",
                                             "where(n <= col - 1, $r, $m)",
                                             "($m + col / cols)",
                                             "($m - (n == col))",
                                             "($m * (col % 3 - (col >> n & 1)))",
                                             "where((col // 2 < n) | ~($m > 0.25), $m, $r)",
                                             "softmax($m)",
                                             "log_softmax($m)",
                                             "where(uniform(n, 1) < 0.25, $r, $m)",
                                             "exp(x - max(x)) / sum(exp(x - max(x)))"};

const std::vector<std::string> reductions{"mean($m)",
                                          "sum($m) / cols",
                                          "max($m)",
                                          "min($m)",
                                          "var($m)",
                                          "norm($m) / cols",
                                          "logsumexp($m)",
                                          "pick($m, n)",
                                          "pick($m, argmax(z))",
                                          "pick($m, argmin(x))",
                                          "mean(w * $r)",
                                          "mean((x - mean(x)) ^ 2)",
                                          "(t + 1 / rows)",
                                          "t * (argmax(x) > n)",
                                          "(xor(n << 1, ~n) % 5 * $r)"};

const std::vector<std::string> rearranged{
    "concat($m[cols / 2:], $m[:cols / 2])",
    "concat($m[:3], $m[3:])",
    "concat($m[-4:], $r, $m[:-5])",
    "interleave($m[1::2], $m[0::2])",
    "interleave($m[:cols / 2], $m[cols / 2:])",
    "interleave($m[3::4], $r, $m[:cols / 4], $m[1::4])",
    "concat($m[::2], $m[1::2])",
    "concat($m[0:8:3], $m[3:] + col)",
    "concat(interleave($m[:2], $m[2:4], $m[4:6]), $m[6:])",
    "(packed[:cols] * packed[cols:])",
    "(packed[0::2] - packed[1::2] * $m)",
    "repeat($m[:cols / 4], 4)",
    "repeat($m[:4], cols / 4)",
    "($m * repeat(scales, 4))",
    "($m - max($m, by=4))",
    "($m * mean($m, by=cols / 4))",
    "($m + mean($m, by=16) - min(sum($m, by=2), by=4))",
    "($m / (1 + var($m, by=32)))",
    "($m * norm($m, by=2))",
    "softmax($m, by=8)",
    "log_softmax($m, by=cols / 2)",
    "where(col == argmax(z, by=4), $m, $r)",
    "pick($m, cols - 1 - col)",
    "pick($m, col * 3 % 8)",
    "($m + scatter(pick($m, top(z, 3)), top(x, 3), cols))",
    "scatter($m[:6], top(z, 6) // 2, cols)",
    "($m * table[n % 5])",
    "sum_entries(table[top(x, 2) % 5] * $m[:2])",
    "load(x, col < n, $r)",
    "load(packed[cols:], n % 2 == 0, $m)",
    "($m * (bits >> 2 & 3))",
    "($m * by_batch)",
    "($m + by_token)",
    "hadamard($m, by=4)",
    "($m * uniform(n, row))",
};

const std::vector<std::string> reduced_parts{"mean($m[1:])",
                                             "mean($m[1::2] * $m[:cols / 2])",
                                             "max(sum($m, by=4))",
                                             "sum(pick($m, top(z, 2, by=cols / 2)))",
                                             "mean(pick($m, top(x - z, 4)))",
                                             "logsumexp(concat($m, $r))",
                                             "pick($m, argmax(concat(z[4:], x[:4])))",
                                             "($r * of_batch)",
                                             "mean(packed)",
                                             "entry[n % 5]",
                                             "pick($m, sample(z, n, 7, top_k=5, top_p=0.8))",
                                             "pick($m, sample(x / 2, row, n, top_p=0.7))"};

}  // namespace

std::string RandomFormulas::next_with_parts() {
  has_parts_ = true;
  matrices_ = {"x", "z"};
  row_values_ = {"t", "s", "0.75", "2"};
  std::string text =
      "in x[batch, tokens, cols], z[tokens, batch, cols], n[batch, tokens]: i64, s = 0.5, w[cols]\n"
      "in t[batch, tokens], packed[batch, tokens, 2 * cols], scales[batch, tokens, cols / 4]\n"
      "in by_batch[batch, cols], by_token[tokens, cols], of_batch[batch], bits[batch, tokens, "
      "cols]: u8\n"
      "in table[entries, cols], entry[entries], slot[batch, tokens]: i32\n"
      "first = table[0] + entry[0]\n" +
      variables();
  const std::vector<std::string> outputs{
      "out y#[batch, tokens, cols] = $m",
      "out y#[tokens, batch, cols + 2] = concat($r, $m, $r)",
      "out y#[batch, tokens, cols / 2] = $m[1::2] * $m[cols / 2:]",
      "out y#[batch, tokens, ceil(cols / 8)] = max($m, by=8)",
      "out y#[batch, tokens, 3] = softmax(pick($m, top(x + w, 3)))",
      "out y#[batch, tokens] = 0.5 * $r",
      "out y#[slots at slot, cols] = $m",
      "out y#[slots at slot] = 0.5 * $r",
      "out y# = sum_rows($m[:cols / 2])",
  };
  for (int i = below(2); i < 2; ++i) {
    std::string line = expand(any_of(outputs), 2);
    text += line.replace(line.find('#'), 1, std::to_string(i)) + "\n";
  }
  return text;
}

std::string RandomFormulas::variables() {
  std::string text;
  for (int i = below(4); i > 0; --i) {
    const bool is_matrix = below(2) == 0;
    text += formatted("v{} = {}\n", i, is_matrix ? matrix(2) : row_value(2));
    (is_matrix ? matrices_ : row_values_).push_back(formatted("v{}", i));
  }
  return text;
}

std::string RandomFormulas::next() {
  has_parts_ = false;
  matrices_ = {"x", "z"};
  row_values_ = {"t", "s", "0.75", "2"};
  std::string text =
      "in x[rows, cols], z[rows, cols], n[rows]: i64, s = 0.5, w[cols]? = s, t[rows]? = mean(z)\n" +
      variables();
  const int outputs = 1 + below(15);
  if ((outputs & 1) != 0 || below(2) == 0) text += expand("out y = $m\n", 3);
  if ((outputs & 2) != 0) text += expand("out r[rows] = 0.5 * $r\n", 3);
  if ((outputs & 4) != 0)
    text +=
        expand(any_of({"out c = sum_rows($m)\n", "out c = w * mean_rows($m) - sum_rows(z)\n"}), 2);
  if ((outputs & 8) != 0)
    text += expand(
        any_of({"out l = mean_rows($r) * s\n", "out l = sum_rows($r) / (1 + sum_rows(t) ^ 2)\n"}),
        2);
  return text;
}

std::string RandomFormulas::expand(const std::string& pattern, int depth, bool is_matrix) {
  std::string text;
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] != '$') {
      text += pattern[i];
      continue;
    }
    const char kind = pattern[++i];
    const bool wants_matrix =
        kind == 'm' || (is_matrix && (kind == 'o' || (kind == 'a' && below(2) == 0)));
    text += "(" + (wants_matrix ? matrix(depth) : row_value(depth)) + ")";
  }
  return text;
}

std::string RandomFormulas::matrix(int depth) {
  if (depth == 0 || below(6) == 0) return any_of(matrices_);
  if (has_parts_ && below(3) != 0) return expand(any_of(rearranged), depth - 1);
  if (below(4) == 0) return expand(any_of(only_matrices), depth - 1);
  const bool rounds = kind_ == Kind::any && below(8) == 0;
  return expand(any_of(rounds ? rounding : elementwise), depth - 1);
}

std::string RandomFormulas::row_value(int depth) {
  if (depth == 0 || below(6) == 0) return any_of(row_values_);
  if (has_parts_ && below(2) == 0) return expand(any_of(reduced_parts), depth - 1);
  if (below(2) == 0) return expand(any_of(reductions), depth - 1);
  const bool rounds = kind_ == Kind::any && below(8) == 0;
  return expand(any_of(rounds ? rounding : elementwise), depth - 1, false);
}

}  // namespace rowjit::testing
