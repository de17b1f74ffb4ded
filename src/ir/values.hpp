// Row programs as C++ expressions. Each function converts its arguments to the types that it takes.
#pragma once

#include <optional>
#include <vector>

#include "ir/builder.hpp"

namespace rowjit::detail {

// Elementwise

Value apply(Function function, std::vector<Value> arguments);

// Anything but 0 is true, and true is 1. A real loses its fraction to become an integer.
Value convert(Type type, Value x);

// Repeats x along those of the axes that it lacks.
Value broadcast(Axes axes, Value x, Size width = Size::cols());

Value round_to(DType dtype, Value x);

// The number, if x is one.
std::optional<double> constant_of(Value x);

inline Value operator+(Value a, Value b) { return apply(Function::add, {a, b}); }
inline Value operator-(Value a, Value b) { return apply(Function::subtract, {a, b}); }
inline Value operator*(Value a, Value b) { return apply(Function::multiply, {a, b}); }
inline Value operator/(Value a, Value b) { return apply(Function::divide, {a, b}); }
inline Value operator-(Value x) { return apply(Function::negate, {x}); }
inline Value operator+(Value a, double b) { return a + a.builder->constant(b); }
inline Value operator-(double a, Value b) { return b.builder->constant(a) - b; }
inline Value operator*(Value a, double b) { return a * a.builder->constant(b); }
inline Value operator/(double a, Value b) { return b.builder->constant(a) / b; }

// Whether an index is from 0 up to, but not including, `end`.
inline Value is_within(Value index, Value end) {
  const Value is_not_negative = apply(Function::greater_equal, {index, index.builder->integer(0)});
  return apply(Function::both, {is_not_negative, apply(Function::less, {index, end})});
}

// Without the factor, the arithmetic is left out of the program.
inline Value times(Value x, std::optional<Value> factor) { return factor ? x * *factor : x; }

inline Value equal(Value a, Value b) { return apply(Function::equal, {a, b}); }
inline Value less(Value a, Value b) { return apply(Function::less, {a, b}); }
inline Value minimum(Value a, Value b) { return apply(Function::minimum, {a, b}); }
inline Value maximum(Value a, Value b) { return apply(Function::maximum, {a, b}); }
inline Value maximum(Value a, double b) { return maximum(a, a.builder->constant(b)); }
inline Value abs(Value x) { return apply(Function::abs, {x}); }
inline Value sign(Value x) { return apply(Function::sign, {x}); }
inline Value exp(Value x) { return apply(Function::exp, {x}); }
inline Value log(Value x) { return apply(Function::log, {x}); }
inline Value rsqrt(Value x) { return apply(Function::rsqrt, {x}); }
inline Value tanh(Value x) { return apply(Function::tanh, {x}); }
inline Value sigmoid(Value x) { return apply(Function::sigmoid, {x}); }
Value silu(Value x);
Value gelu(Value argument);
Value gelu_tanh(Value argument);

inline Value where(Value condition, Value if_true, Value if_false) {
  return apply(Function::where, {condition, if_true, if_false});
}

inline Value where(Value condition, Value if_true, double if_false) {
  return where(condition, if_true, condition.builder->constant(if_false));
}

inline Value where(Value condition, double if_true, Value if_false) {
  return where(condition, condition.builder->constant(if_true), if_false);
}

// Parts of a row. Whoever calls these has checked that the sizes fit.

Value slice(Value x, action::Slice place, Size width);

// They get a type that holds them all.
Value join(const std::vector<Value>& parts, std::vector<action::Slice> places, Size width);

// A value of each group, at each of the `width` columns that the groups are of. One of the whole
// row stays as it is.
Value spread(Value x, Group by, Size width);

// Along the row. With `by`, a reduction gives a value for each group.

// As a real that varies along the row.
Value along_row(Value x);

// Of a real.
Value pick(Value x, Value columns);

// For a reduction that takes one value and gives one.
Value reduce_row(Reduction reduction, Value x, Group by = {});

// One over the number of columns that a reduction of x takes.
Value share_of_each(Value x, Group by = {});

Value row_sum(Value x, Group by = {});
Value row_integer_sum(Value x, Group by = {});
Value row_mean(Value x, Group by = {});
Value row_max(Value x, Group by = {});
Value row_min(Value x, Group by = {});
Value row_logsumexp(Value x, Group by = {});

// NaN counts as the largest, and of equals the first wins.
Value row_argmax(Value x);

// What its users work out must not change if `max` does, because no gradient passes through that.
struct MaxSumExp {
  Value max;  // never below the lowest finite float
  Value sum;  // of exp((x - max) * rate)
};

// Here and below, `rate` must not be negative.
MaxSumExp row_max_sum_exp(Value x, Value rate);
MaxSumExp row_max_sum_exp(Value x, Group by = {});

struct Moments {
  Value mean;
  Value squared_deviation;  // summed
  Value variance;
};

Moments row_moments(Value x, Group by = {});

// Of softmax(x * rate).
struct Entropy {
  MaxSumExp softmax;
  Value entropy;
};

Entropy row_entropy(Value x, Value rate);

// Of p = softmax(x * rate) from q = softmax(y * rate).
struct Divergence {
  MaxSumExp p;
  MaxSumExp q;
  Value kl;
};

Divergence row_divergence(Value x, Value y, Value rate);

// The orthonormal Walsh-Hadamard transform. The row, or each group, must be a power of two.
Value hadamard(Value x, Group by = {});

// Among all rows of the call, from 0.
Value row_number(ProgramBuilder& p);

// Selection

// The columns of the k largest or smallest. `pick` gives their values.
Value top(Value x, int k, bool smallest, Group by = {});

// The same in whichever order is quickest.
Value unsorted_top(Value x, int k, bool smallest);

// A row of zeros, with the values added at their columns.
Value scatter(Value values, Value columns, Size width, bool is_distinct = false);

Value softmax_of_winners(Value values);

// The gradient of a softmax's argument, from that of its result.
Value through_softmax(Value gradient, Value probabilities);

// Over rows, in a fixed order

// A scalar from a per-row value, and a per-column value from a matrix. Only outputs can use it.
Value sum_over_rows(Value x);

// What a value's rows add up to in an output, which may keep some of their axes.
Value sum_into(const Operand& output, Value x);

// For a matrix, with a scalar for its value if there are no rows.
Value sum_over_rows(Value x, Value of_no_rows);

// The same for a value that needs no matrix, in time for the rows to use it.
Value sum_before_rows(Value x);

Value row_count(ProgramBuilder& p);

}  // namespace rowjit::detail
