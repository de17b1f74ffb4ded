#include "lang/vocabulary.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "ir/values.hpp"
#include "lang/counts.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

using Values = const std::vector<Value>&;

template <Value (*function)(Value)>
Value unary(Values x) {
  return function(x[0]);
}

template <DType dtype>
Value cast(Values x) {
  return round_to(dtype, x[0]);
}

// The exponent must not be 0.
Value whole_power(Value base, int exponent) {
  std::optional<Value> product;
  Value square = base;
  for (int rest = std::abs(exponent); rest > 0; rest /= 2, square = square * square) {
    if (rest % 2 == 1) product = times(square, product);
  }
  return exponent < 0 ? 1 / product.value() : product.value();
}

// Small whole powers become products, which are quicker and more exact.
Value power(Values x) {
  constexpr double largest_by_products = 16;
  const Value base = convert(Type::real, x[0]);
  const double exponent = constant_of(x[1]).value_or(0);
  if (exponent == 0.5) return apply(Function::sqrt, {base});
  if (exponent == -0.5) return rsqrt(base);
  if (exponent == 0 || exponent != std::trunc(exponent) ||
      std::abs(exponent) > largest_by_products) {
    return apply(Function::pow, x);
  }
  const auto whole = static_cast<int>(exponent);
  const Value y = whole_power(base, whole);
  if (whole == 1 || whole == 2) return y;
  return base.builder->with_slope(y, {base, whole_power(base, whole - 1) * exponent});
}

// Unlike minimum and maximum, it leaves x the whole gradient at a bound.
Value clamp(Values x) {
  const Value raised = where(less(x[0], x[1]), x[1], x[0]);
  return where(less(x[2], raised), x[2], raised);
}

Value relu(Value x) { return where(apply(Function::less_equal, {x, x.builder->integer(0)}), 0, x); }

// Unlike that of a plain square root, its gradient at a row of zeros is 0.
Value norm(Value argument, Group by) {
  const Value x = along_row(argument);
  const Value squares = row_sum(x * x, by);
  const Value y = apply(Function::sqrt, {squares});
  const Value inverse = where(equal(y, x.builder->constant(0)), 0, 1 / y);
  // A node of its own, since a square root that is written out has the usual gradient.
  return x.builder->with_slope(maximum(y, 0),
                               by ? Slope{squares, inverse * 0.5} : Slope{x, x * inverse});
}

Value variance(Value x, Group by) { return row_moments(x, by).variance; }

Value row_softmax(Value x, Group by) {
  const auto [max, sum] = row_max_sum_exp(x, by);
  const Value normalizer = spread(1 / sum, by, x.width());
  return broadcast(Extent::matrix, exp(x - spread(max, by, x.width())) * normalizer);
}

Value row_log_softmax(Value x, Group by) {
  const auto [max, sum] = row_max_sum_exp(x, by);
  const Value log_sum = spread(log(sum), by, x.width());
  return broadcast(Extent::matrix, x - spread(max, by, x.width()) - log_sum);
}

Value whole_part(Value x) { return exact_integer(x).value_or(convert(Type::integer, x)); }

// Keeps the low 32 bits, as a store does.
Value to_i32(Value x) {
  constexpr std::int64_t half = std::int64_t{1} << 31;
  ProgramBuilder& p = *x.builder;
  return apply(Function::modulo, {whole_part(x) + p.integer(half), p.integer(2 * half)}) -
         p.integer(half);
}

Value to_u8(Value x) {
  ProgramBuilder& p = *x.builder;
  const Value bounded = minimum(maximum(x, p.integer(0)), p.integer(255));
  return convert(Type::integer,
                 bounded.type() == Type::real ? apply(Function::round, {bounded}) : bounded);
}

struct Word {
  std::string_view name;
  std::size_t arguments;               // with a size among them; 0 for two or more
  std::function<Value(Values)> build;  // null if another file has it
  bool runs_along_row = false;
  bool takes_integers = false;
  std::function<Value(Value, Group)> reduce{};  // in place of `build`
};

Word reducing(std::string_view name, std::function<Value(Value, Group)> reduce) {
  return {name, 1, nullptr, true, false, std::move(reduce)};
}

// What a bitwise operator is for conditions alone, as in NumPy. Empty for any other word.
std::string_view logical_twin(std::string_view name) {
  return name == "&" ? "and" : name == "|" ? "or" : name == "~" ? "not" : name == "xor" ? "!=" : "";
}

// Those that are more than one function or one reduction.
std::vector<Word> compound_words() {
  return {
      {"**", 2, power},
      {"^", 2, power},
      {"~", 1, [](Values x) { return x[0].builder->integer(-1) - x[0]; }, false, true},
      {"silu", 1, unary<silu>},
      {"relu", 1, unary<relu>},
      {"gelu", 1, unary<gelu>},
      {"gelu_tanh", 1, unary<gelu_tanh>},
      {"pow", 2, power},
      {"clamp", 3, clamp},
      {"detach", 1,
       [](Values x) { return x[0].type() == Type::real ? apply(Function::detach, x) : x[0]; }},
      {"f32", 1, cast<DType::f32>},
      {"f16", 1, cast<DType::f16>},
      {"bf16", 1, cast<DType::bf16>},
      {"e4m3", 1, cast<DType::e4m3>},
      {"e5m2", 1, cast<DType::e5m2>},
      {"i8", 1, cast<DType::i8>},
      {"u8", 1, unary<to_u8>},
      {"i32", 1, unary<to_i32>},
      {"i64", 1, unary<whole_part>},
      reducing("mean", row_mean),
      reducing("var", variance),
      reducing("norm", norm),
      reducing("logsumexp", row_logsumexp),
      reducing("softmax", row_softmax),
      reducing("log_softmax", row_log_softmax),
      {"pick", 2, nullptr, true},
      {"top", 2, nullptr, true},
      {"sample", 3, nullptr, true},
      {"filter", 1, nullptr, true},
      {"uniform", 2, nullptr, true},
      {"hadamard", 1, nullptr, true},
      {"scatter", 3, nullptr, true},
      {"repeat", 2, nullptr, true},
      {"concat", 0, nullptr, true},
      {"interleave", 0, nullptr, true},
      {"load", 3, nullptr, true},
      {"sum_entries", 1, nullptr},
      {"sum_rows", 1, nullptr},
      {"mean_rows", 1, nullptr},
  };
}

std::vector<Word> all_words() {
  std::vector<Word> words;
  for (const FunctionInfo& info : all_functions()) {
    const auto build = [function = Function(info)](Values x) { return apply(function, x); };
    if (info.name.is_word)
      words.push_back({info.name.text, info.arity, build, false, info.typing == Typing::integral});
  }
  for (const ReductionInfo& info : all_reductions()) {
    const auto reduce = [reduction = Reduction(info)](Value x, Group by) {
      return reduce_row(reduction, x, by);
    };
    if (info.name.is_word) words.push_back(reducing(info.name.text, reduce));
  }
  std::ranges::move(compound_words(), std::back_inserter(words));
  return words;
}

const Word& find_word(const Piece& call) {
  // Never destroyed: other threads may still parse while the process exits.
  static const auto& words = *new std::vector<Word>(all_words());
  const std::size_t count = call.arguments - call.keywords.size() + (call.size ? 1 : 0);
  for (const Word& word : words) {
    if (word.name != call.name || (word.arguments == 0 ? count < 2 : word.arguments != count))
      continue;
    if (call.by && !word.reduce && word.name != "top" && word.name != "hadamard")
      fault_at(call.place, "{} takes no by=", call.name);
    return word;
  }
  const auto word = std::ranges::find(words, call.name, &Word::name);
  if (word == words.end()) {
    std::vector<std::string> functions = names_in(words);
    std::erase_if(functions, std::not_fn(is_valid_name));
    fault_at(call.place, "{}", unknown_name("function", call.name, functions));
  }
  const bool means_elementwise = call.arguments == 2 && (call.name == "max" || call.name == "min");
  fault_at(call.place, "{} takes {}, not {}{}", call.name,
           word->arguments == 0 ? "2 arguments or more"
                                : counted(static_cast<std::int64_t>(word->arguments), "argument"),
           count, means_elementwise ? formatted("; {}imum takes two", call.name) : "");
}

Value call_on_integers(const Word& word, Piece call, std::vector<Value> arguments) {
  const auto is_condition = [](Value x) { return x.type() == Type::boolean; };
  if (const auto twin = logical_twin(call.name);
      !twin.empty() && std::ranges::all_of(arguments, is_condition)) {
    call.name = twin;
    return find_word(call).build(arguments);
  }
  for (Value& argument : arguments) {
    const std::optional<Value> integer = exact_integer(argument);
    if (!integer) {
      fault_at(call.place,
               "{} takes integers{}; cast a float, an i8 or a number past 2^53 with i64",
               quote(call.name),
               logical_twin(call.name).empty() ? "" : ", or conditions in parentheses");
    }
    argument = *integer;
  }
  return word.build(arguments);
}

}  // namespace

bool runs_along_row(const Piece& call) { return find_word(call).runs_along_row; }

Value call_function(const Piece& call, const std::vector<Value>& arguments) {
  const Word& word = find_word(call);
  if (word.reduce) return word.reduce(arguments[0], call.by);
  return word.takes_integers ? call_on_integers(word, call, arguments) : word.build(arguments);
}

}  // namespace rowjit::detail
