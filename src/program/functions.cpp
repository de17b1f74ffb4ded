#include "program/functions.hpp"

#include <algorithm>
#include <cmath>

#include "support/elements.hpp"

namespace rowjit::detail {
namespace {

using Args = const FunctionInfo::Arguments&;

double two_ulps(Args /*unused*/) { return 2; }
double four_ulps(Args /*unused*/) { return 4; }

// The device rounds x log2(e), and the power magnifies that by x.
double exp_ulps(Args x) { return 2 + std::abs(x[0]); }
double sigmoid_ulps(Args x) { return 4 + std::max(0.0, -x[0]); }
double quick_log_ulps(Args x) { return 3 + 3 / std::abs(std::log(x[0])); }

double truth(bool holds) { return holds ? 1 : 0; }
double larger(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double sign(Args x) { return x[0] == 0 || std::isnan(x[0]) ? x[0] : std::copysign(1.0, x[0]); }

using enum Typing;

// In the order of the enumerators.
constexpr std::array<FunctionInfo, 33> functions{{
    {"+", 5, arithmetic, [](Args x) { return x[0] + x[1]; }},
    {"-", 5, arithmetic, [](Args x) { return x[0] - x[1]; }},
    {"*", 6, arithmetic, [](Args x) { return x[0] * x[1]; }},
    {"/", 6, real, [](Args x) { return x[0] / x[1]; }, two_ulps},
    {"-", 7, arithmetic, [](Args x) { return -x[0]; }},
    {"==", 3, comparison, [](Args x) { return truth(x[0] == x[1]); }},
    {"!=", 3, comparison, [](Args x) { return truth(x[0] != x[1]); }},
    {"<", 4, comparison, [](Args x) { return truth(x[0] < x[1]); }},
    {"<=", 4, comparison, [](Args x) { return truth(x[0] <= x[1]); }},
    {">", 4, comparison, [](Args x) { return truth(x[0] > x[1]); }},
    {">=", 4, comparison, [](Args x) { return truth(x[0] >= x[1]); }},
    {"&&", 2, logic, [](Args x) { return truth(x[0] != 0 && x[1] != 0); }},
    {"||", 1, logic, [](Args x) { return truth(x[0] != 0 || x[1] != 0); }},
    {"!", 7, logic, [](Args x) { return truth(x[0] == 0); }},
    {"where", 0, selection, [](Args x) { return x[0] != 0 ? x[1] : x[2]; }},
    {"minimum", 0, arithmetic, [](Args x) { return -larger(-x[0], -x[1]); }},
    {"maximum", 0, arithmetic, [](Args x) { return larger(x[0], x[1]); }},
    {"abs", 0, arithmetic, [](Args x) { return std::abs(x[0]); }},
    {"sign", 0, real, sign},
    {"round", 0, real, [](Args x) { return std::rint(x[0]); }},
    {"floor", 0, real, [](Args x) { return std::floor(x[0]); }},
    {"exp", 0, real, [](Args x) { return std::exp(x[0]); }, exp_ulps},
    {"log", 0, real, [](Args x) { return std::log(x[0]); }, two_ulps},
    {"quick_log", 0, real, [](Args x) { return std::log(x[0]); }, quick_log_ulps},
    {"sqrt", 0, real, [](Args x) { return std::sqrt(x[0]); }, two_ulps},
    {"rsqrt", 0, real, [](Args x) { return 1 / std::sqrt(x[0]); }, two_ulps},
    {"pow", 0, real, [](Args x) { return std::pow(x[0], x[1]); }, four_ulps},
    {"tanh", 0, real, [](Args x) { return std::tanh(x[0]); }, two_ulps},
    {"erf", 0, real, [](Args x) { return std::erf(x[0]); }, two_ulps},
    {"sigmoid", 0, real, [](Args x) { return 1 / (1 + std::exp(-x[0])); }, sigmoid_ulps},
    {"to_real", 0, conversion, [](Args x) { return x[0]; }},
    {"to_integer", 0, conversion, [](Args x) { return static_cast<double>(to_i64(x[0])); }},
    {"detach", 0, real, [](Args x) { return x[0]; }},
}};
static_assert(functions.size() == static_cast<std::size_t>(Function::detach) + 1);

constexpr std::array<ReductionInfo, 8> reductions{{
    {"Sum", 1, {"value"}},
    {"Max", 1, {"value"}},
    {"Min", 1, {"value"}},
    {"MaxSumExp", 1, {"max", "sum"}},
    {"Moments", 1, {"mean", "squared_deviation"}},
    {"ArgMax", 2, {"column()"}},
    {"Entropy", 1, {"max", "sum", "weighted"}},
    {"Divergence", 2, {"p.max", "p.sum", "q.max", "q.sum", "weighted"}},
}};

}  // namespace

const FunctionInfo& info_of(Function function) {
  return functions.at(static_cast<std::size_t>(function));
}

const ReductionInfo& info_of(Reduction reduction) {
  return reductions.at(static_cast<std::size_t>(reduction));
}

}  // namespace rowjit::detail
