#include "ir/functions.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ir/estimate.hpp"
#include "ir/gradients.hpp"
#include "ir/random.hpp"
#include "ir/values.hpp"
#include "support/elements.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {
namespace {
namespace elementwise {

using Args = const FunctionInfo::Arguments&;
using Estimates = const FunctionInfo::Estimates&;
using Step = const Pullback&;

// Float64 forms

double truth(bool holds) { return holds ? 1 : 0; }
double larger(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double sign_of(Args x) { return x[0] == 0 || std::isnan(x[0]) ? x[0] : std::copysign(1.0, x[0]); }
double softplus_of(Args x) { return larger(x[0], 0) + std::log1p(std::exp(-std::abs(x[0]))); }

template <std::int64_t (*function)(std::int64_t, std::int64_t)>
double of_integers(Args x) {
  return static_cast<double>(function(to_i64(x[0]), to_i64(x[1])));
}

std::int64_t wrapped(std::uint64_t bits) { return static_cast<std::int64_t>(bits); }
std::int64_t modulo(std::int64_t a, std::int64_t b) {
  const std::int64_t rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
std::int64_t floor_quotient(std::int64_t a, std::int64_t b) {
  if (b == 0 || b == -1) return wrapped(static_cast<std::uint64_t>(a) * b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}
std::int64_t shifted_left(std::int64_t a, std::int64_t by) {
  return by < 0 || by > 63 ? 0 : a << by;
}
std::int64_t shifted_right(std::int64_t a, std::int64_t by) {
  return a >> (by < 0 || by > 63 ? 63 : by);
}
std::int64_t both_bits(std::int64_t a, std::int64_t b) { return a & b; }
std::int64_t either_bit(std::int64_t a, std::int64_t b) { return a | b; }
std::int64_t unequal_bits(std::int64_t a, std::int64_t b) { return a ^ b; }

double power_of_two_above(Args x) {
  if (x[0] == 0 || !std::isfinite(x[0])) return x[0];
  const double size = std::max(std::abs(x[0]), smallest_normal);
  const double below = std::ldexp(1.0, std::ilogb(size));
  return std::copysign(below == size ? size : 2 * below, x[0]);
}

// Error bounds

template <int count>
double ulps(Args /*unused*/) {
  return count;
}

// The device rounds x log2(e), and the power magnifies that by x.
double exp_ulps(Args x) { return 2 + std::abs(x[0]); }
double sigmoid_ulps(Args x) { return 4 + std::max(0.0, -x[0]); }
double quick_log2_ulps(Args x) { return 3 + 3 / std::abs(std::log2(x[0])); }

bool no_pole(Estimates /*unused*/) { return false; }
bool pole_at_zero(Estimates x) { return is_close_call(x[0], {}); }
bool pole_at_minus_one(Estimates x) { return is_close_call(x[0], {-1}); }
bool pole_of_quotient(Estimates x) { return is_close_call(x[1], {}); }
bool pole_of_power(Estimates x) { return x[1].value < 0 && pole_at_zero(x); }

// Over a shorter range, a wave strays further at one end than at a crest in between.
bool spans_a_crest(Estimates x) { return x[0].error > 1; }

// An integer that is off by one may give anything.
bool has_doubt(Estimates x) {
  return std::ranges::any_of(
      x, [](Estimate each) { return each.error > 0 || !each.has_all_digits(); });
}

constexpr FunctionInfo::ErrorBound correctly_rounded{ulps<0>, no_pole};
constexpr FunctionInfo::ErrorBound exact_or_unknown{ulps<0>, has_doubt};

// Derivatives

Value call(std::string_view name, Value x);

// For a function that is flat wherever it has a slope.
void flat(Step /*unused*/) {}

// Of equal arguments, each gets half.
Adjoint unless_beaten(Step s, Value is_beaten) {
  const Value share = where(equal(s.a, s.b), 0.5, s.y.builder->constant(1));
  return s.dy.times(share).only_where(apply(Function::invert, {is_beaten}));
}

void through_minimum(Step s) {
  s.give_both(unless_beaten(s, less(s.b, s.a)), unless_beaten(s, less(s.a, s.b)));
}

void through_maximum(Step s) {
  s.give_both(unless_beaten(s, less(s.a, s.b)), unless_beaten(s, less(s.b, s.a)));
}

void through_product(Step s) {
  if (s.a == s.b) return s.give(s.a, s.dy.times(s.a).times(2));
  s.give_both(s.dy.times(s.b), s.dy.times(s.a));
}

void through_quotient(Step s) {
  const Value reciprocal = 1 / s.b;
  const Adjoint db = is_softmax_term(s.a) ? s.dy.times(reciprocal).times(s.a).times(-reciprocal)
                                          : s.dy.times(s.a * reciprocal * -reciprocal);
  s.give_both(s.dy.times(reciprocal), db);
}

void through_where(Step s) {
  s.give(s.b, s.dy.only_where(s.a));
  s.give(s.y.argument(2), s.dy.only_where(apply(Function::invert, {s.a})));
}

void through_power(Step s) {
  const Value zero = s.y.builder->constant(0);
  const Value by_base = where(equal(s.b, zero), 0, s.b * apply(Function::pow, {s.a, s.b + -1}));
  const Adjoint da = s.dy.times(by_base);
  s.give_both(da, s.dy.times(where(equal(s.a, zero), 0, s.y * log(s.a))));
}

constexpr auto word = Name::word;
constexpr auto internal = Name::internal;
using enum Typing;

// clang-format off
constexpr FunctionInfo entries[]{
  // name, arity, type rule, CUDA spelling, instructions,
  //   float64 form, error bound,
  //   derivative
  {word("+"), 2, arithmetic, {"+", 5}, 1,
     [](Args x) { return x[0] + x[1]; }, correctly_rounded,
     [](Step s) { s.give_both(s.dy, s.dy); }},
  {word("-"), 2, arithmetic, {"-", 5}, 1,
     [](Args x) { return x[0] - x[1]; }, correctly_rounded,
     [](Step s) { s.give_both(s.dy, s.dy.times(-1)); }},
  {word("*"), 2, arithmetic, {"*", 6}, 1,
     [](Args x) { return x[0] * x[1]; }, correctly_rounded,
     through_product},
  {word("/"), 2, real, {"/", 6}, 2,
     [](Args x) { return x[0] / x[1]; }, {ulps<2>, pole_of_quotient},
     through_quotient},
  {word("-"), 1, arithmetic, {"-", 7}, 1,
     [](Args x) { return -x[0]; }, correctly_rounded,
     [](Step s) { s.give(s.a, s.dy.times(-1)); }},

  {word("%"), 2, integral, "modulo", 30,
     of_integers<modulo>, exact_or_unknown,
     no_derivative},
  {word("//"), 2, integral, "floor_divide", 30,
     of_integers<floor_quotient>, exact_or_unknown,
     no_derivative},
  {word("<<"), 2, integral, "shift_left", 4,
     of_integers<shifted_left>, exact_or_unknown,
     no_derivative},
  {word(">>"), 2, integral, "shift_right", 4,
     of_integers<shifted_right>, exact_or_unknown,
     no_derivative},
  {word("&"), 2, integral, "bitwise_and", 2,
     of_integers<both_bits>, exact_or_unknown,
     no_derivative},
  {word("|"), 2, integral, "bitwise_or", 2,
     of_integers<either_bit>, exact_or_unknown,
     no_derivative},
  {word("xor"), 2, integral, "bitwise_xor", 2,
     of_integers<unequal_bits>, exact_or_unknown,
     no_derivative},

  {word("=="), 2, comparison, {"==", 3}, 1,
     [](Args x) { return truth(x[0] == x[1]); }, correctly_rounded,
     no_derivative},
  {word("!="), 2, comparison, {"!=", 3}, 1,
     [](Args x) { return truth(x[0] != x[1]); }, correctly_rounded,
     no_derivative},
  {word("<"), 2, comparison, {"<", 4}, 1,
     [](Args x) { return truth(x[0] < x[1]); }, correctly_rounded,
     no_derivative},
  {word("<="), 2, comparison, {"<=", 4}, 1,
     [](Args x) { return truth(x[0] <= x[1]); }, correctly_rounded,
     no_derivative},
  {word(">"), 2, comparison, {">", 4}, 1,
     [](Args x) { return truth(x[0] > x[1]); }, correctly_rounded,
     no_derivative},
  {word(">="), 2, comparison, {">=", 4}, 1,
     [](Args x) { return truth(x[0] >= x[1]); }, correctly_rounded,
     no_derivative},
  {word("and"), 2, logic, {"&&", 2}, 1,
     [](Args x) { return truth(x[0] != 0 && x[1] != 0); }, correctly_rounded,
     no_derivative},
  {word("or"), 2, logic, {"||", 1}, 1,
     [](Args x) { return truth(x[0] != 0 || x[1] != 0); }, correctly_rounded,
     no_derivative},
  {word("not"), 1, logic, {"!", 7}, 1,
     [](Args x) { return truth(x[0] == 0); }, correctly_rounded,
     no_derivative},

  {word("where"), 3, selection, "where", 1,
     [](Args x) { return x[0] != 0 ? x[1] : x[2]; }, correctly_rounded,
     through_where},
  {word("minimum"), 2, arithmetic, "minimum", 1,
     [](Args x) { return -larger(-x[0], -x[1]); }, correctly_rounded,
     through_minimum},
  {word("maximum"), 2, arithmetic, "maximum", 1,
     [](Args x) { return larger(x[0], x[1]); }, correctly_rounded,
     through_maximum},
  {word("abs"), 1, arithmetic, "abs", 1,
     [](Args x) { return std::abs(x[0]); }, correctly_rounded,
     [](Step s) { s.chain(sign(s.a)); }},
  {word("sign"), 1, real, "sign", 1,
     sign_of, correctly_rounded,
     flat},
  {word("round"), 1, rounding, "round", 1,
     [](Args x) { return std::rint(x[0]); }, correctly_rounded,
     flat},
  {word("floor"), 1, rounding, "floor", 1,
     [](Args x) { return std::floor(x[0]); }, correctly_rounded,
     flat},
  {word("ceil"), 1, rounding, "ceil", 1,
     [](Args x) { return std::ceil(x[0]); }, correctly_rounded,
     flat},
  {word("ceil_pow2"), 1, real, "ceil_pow2", 3,
     power_of_two_above, correctly_rounded,
     flat},

  {word("exp"), 1, real, "exp", 2,
     [](Args x) { return std::exp(x[0]); }, {exp_ulps, no_pole},
     [](Step s) { s.chain(s.y); }},
  // y + 1 would lose the slope of a very negative argument.
  {word("expm1"), 1, real, "expm1", 20,
     [](Args x) { return std::expm1(x[0]); }, {ulps<2>, no_pole},
     [](Step s) { s.chain(exp(s.a)); }},
  {word("exp2"), 1, real, "gradual_exp2", 4,
     [](Args x) { return std::exp2(x[0]); }, {ulps<2>, no_pole},
     [](Step s) { s.chain(s.y * std::numbers::ln2); }},
  // It gives 0 below the smallest normal number.
  {internal("flushing_exp2"), 1, real, "exp2", 1,
     [](Args x) { return std::exp2(x[0]); }, {ulps<2>, no_pole},
     [](Step s) { s.chain(s.y * std::numbers::ln2); }},
  {word("log"), 1, real, "log", 20,
     [](Args x) { return std::log(x[0]); }, {ulps<2>, pole_at_zero},
     [](Step s) { s.chain(1 / s.a); }},
  {word("log1p"), 1, real, "log1p", 24,
     [](Args x) { return std::log1p(x[0]); }, {ulps<2>, pole_at_minus_one},
     [](Step s) { s.chain(1 / (s.a + 1)); }},
  {word("log2"), 1, real, "log2", 24,
     [](Args x) { return std::log2(x[0]); }, {ulps<2>, pole_at_zero},
     [](Step s) { s.chain(std::numbers::log2e / s.a); }},
  // It has an absolute error near 1, and gives -inf below the smallest normal number.
  {internal("quick_log2"), 1, real, "quick_log2", 1,
     [](Args x) { return std::log2(x[0]); }, {quick_log2_ulps, pole_at_zero},
     [](Step s) { s.chain(std::numbers::log2e / s.a); }},
  {word("sqrt"), 1, real, "sqrt", 4,
     [](Args x) { return std::sqrt(x[0]); }, {ulps<2>, no_pole},
     [](Step s) { s.chain(0.5 / s.y); }},
  {word("rsqrt"), 1, real, "rsqrt", 4,
     [](Args x) { return 1 / std::sqrt(x[0]); }, {ulps<2>, pole_at_zero},
     [](Step s) { s.give(s.a, s.dy.times(s.y * -0.5).times(s.y).times(s.y)); }},
  {internal("pow"), 2, real, "pow", 40,
     [](Args x) { return std::pow(x[0], x[1]); }, {ulps<4>, pole_of_power},
     through_power},
  {word("tanh"), 1, real, "tanh", 14,
     [](Args x) { return std::tanh(x[0]); }, {ulps<2>, no_pole},
     [](Step s) { s.chain(1 - s.y * s.y); }},
  {word("erf"), 1, real, "erf", 20,
     [](Args x) { return std::erf(x[0]); }, {ulps<2>, no_pole},
     [](Step s) { s.chain(exp(-(s.a * s.a)) * (2 * std::numbers::inv_sqrtpi)); }},
  {word("sigmoid"), 1, real, "sigmoid", 4,
     [](Args x) { return 1 / (1 + std::exp(-x[0])); }, {sigmoid_ulps, no_pole},
     [](Step s) { s.chain(s.y * (1 - s.y)); }},
  {word("softplus"), 1, real, "softplus", 34,
     softplus_of, {ulps<4>, no_pole},
     [](Step s) { s.chain(sigmoid(s.a)); }},
  {word("sin"), 1, real, "sin", 40,
     [](Args x) { return std::sin(x[0]); }, {ulps<3>, spans_a_crest},
     [](Step s) { s.chain(call("cos", s.a)); }},
  {word("cos"), 1, real, "cos", 40,
     [](Args x) { return std::cos(x[0]); }, {ulps<3>, spans_a_crest},
     [](Step s) { s.chain(-call("sin", s.a)); }},

  {internal("to_real"), 1, to_real, "to_real", 1,
     [](Args x) { return x[0]; }, correctly_rounded,
     flat},
  {internal("to_integer"), 1, to_integer, "to_integer", 1,
     [](Args x) { return static_cast<double>(to_i64(x[0])); }, correctly_rounded,
     no_derivative},
  {internal("uniform"), 3, Typing::random, "uniform", 12,
     [](Args x) { return Random{to_i64(x[0]), to_i64(x[1])}.uniform(to_i64(x[2])); },
     exact_or_unknown,
     flat},
  {internal("detach"), 1, real, "detach", 1,
     [](Args x) { return x[0]; }, correctly_rounded,
     flat},
};
// clang-format on

constexpr Function entry(std::string_view name, std::size_t arity) {
  for (const FunctionInfo& info : entries) {
    if (info.name.text == name && info.arity == arity) return Function(info);
  }
  reject("no function is called {}", name);
}

Value call(std::string_view name, Value x) { return apply(entry(name, 1), {x}); }

}  // namespace elementwise
}  // namespace

std::span<const FunctionInfo> all_functions() { return elementwise::entries; }

constinit const Function Function::add = elementwise::entry("+", 2);
constinit const Function Function::subtract = elementwise::entry("-", 2);
constinit const Function Function::multiply = elementwise::entry("*", 2);
constinit const Function Function::divide = elementwise::entry("/", 2);
constinit const Function Function::negate = elementwise::entry("-", 1);
constinit const Function Function::equal = elementwise::entry("==", 2);
constinit const Function Function::not_equal = elementwise::entry("!=", 2);
constinit const Function Function::less = elementwise::entry("<", 2);
constinit const Function Function::less_equal = elementwise::entry("<=", 2);
constinit const Function Function::greater = elementwise::entry(">", 2);
constinit const Function Function::greater_equal = elementwise::entry(">=", 2);
constinit const Function Function::invert = elementwise::entry("not", 1);
constinit const Function Function::both = elementwise::entry("and", 2);
constinit const Function Function::modulo = elementwise::entry("%", 2);
constinit const Function Function::floor_divide = elementwise::entry("//", 2);
constinit const Function Function::either = elementwise::entry("or", 2);
constinit const Function Function::bitwise_and = elementwise::entry("&", 2);
constinit const Function Function::shift_right = elementwise::entry(">>", 2);
constinit const Function Function::ceil_pow2 = elementwise::entry("ceil_pow2", 1);
constinit const Function Function::round = elementwise::entry("round", 1);
constinit const Function Function::where = elementwise::entry("where", 3);
constinit const Function Function::minimum = elementwise::entry("minimum", 2);
constinit const Function Function::maximum = elementwise::entry("maximum", 2);
constinit const Function Function::abs = elementwise::entry("abs", 1);
constinit const Function Function::sign = elementwise::entry("sign", 1);
constinit const Function Function::exp = elementwise::entry("exp", 1);
constinit const Function Function::exp2 = elementwise::entry("flushing_exp2", 1);
constinit const Function Function::log = elementwise::entry("log", 1);
constinit const Function Function::quick_log2 = elementwise::entry("quick_log2", 1);
constinit const Function Function::sqrt = elementwise::entry("sqrt", 1);
constinit const Function Function::rsqrt = elementwise::entry("rsqrt", 1);
constinit const Function Function::pow = elementwise::entry("pow", 2);
constinit const Function Function::tanh = elementwise::entry("tanh", 1);
constinit const Function Function::erf = elementwise::entry("erf", 1);
constinit const Function Function::sigmoid = elementwise::entry("sigmoid", 1);
constinit const Function Function::to_real = elementwise::entry("to_real", 1);
constinit const Function Function::to_integer = elementwise::entry("to_integer", 1);
constinit const Function Function::uniform = elementwise::entry("uniform", 3);
constinit const Function Function::detach = elementwise::entry("detach", 1);

}  // namespace rowjit::detail
