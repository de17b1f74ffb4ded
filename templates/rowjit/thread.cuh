// The thread layer: reductions, and how one thread feeds them.
//
// A reduction has a `state`, which starts as that of an empty row and is all that passes between
// threads. `add` takes a vector of values into it; `merge` joins the states of two parts of a row.
// It `commutes` if the order of those two never changes a bit of the result.
#pragma once

#include "rowjit/math.cuh"

namespace rowjit::device {

// A reduction whose state is one number.
template <class Operator>
struct Fold {
  static constexpr bool commutes = true;

  struct State {
    float value = Operator::identity();
  } state;

  // Folds in pairs, which keeps the chain of dependent instructions and the rounding error short.
  template <u32 N, u32 First = 0, u32 Count = N>
  static ROWJIT_DEVICE float of(const Vec<float, N>& values) {
    if constexpr (Count == 1) {
      return values.element[First];
    } else {
      return Operator::combine(of<N, First, Count / 2>(values),
                               of<N, First + Count / 2, Count / 2>(values));
    }
  }

  template <u32 N>
  ROWJIT_DEVICE void add(const Vec<float, N>& values) {
    state = merge(state, {of(values)});
  }

  ROWJIT_DEVICE State merge(State a, State b) const {
    return {Operator::combine(a.value, b.value)};
  }
};

struct Plus {
  static ROWJIT_DEVICE float identity() { return 0; }
  static ROWJIT_DEVICE float combine(float a, float b) { return a + b; }
};

struct Larger {
  static ROWJIT_DEVICE float identity() { return -infinity(); }
  static ROWJIT_DEVICE float combine(float a, float b) { return ptx::max(a, b); }
};

struct Smaller {
  static ROWJIT_DEVICE float identity() { return infinity(); }
  static ROWJIT_DEVICE float combine(float a, float b) { return ptx::min(a, b); }
};

using Sum = Fold<Plus>;
using Max = Fold<Larger>;
using Min = Fold<Smaller>;

// The maximum, and the sum of exp((value - max) * rate) for a rate that is not negative.
struct MaxSumExp {
  static constexpr bool commutes = false;

  struct State {
    // A finite floor: where all values are -inf, the terms are exp(-inf) and not exp(-inf + inf).
    float max = -largest_float;
    float sum = 0;
  } state;
  float rate_log2;

  // An infinite rate would make the term of the maximum itself 0 * inf.
  ROWJIT_DEVICE explicit MaxSumExp(float rate)
      : rate_log2(rate * log2_e > largest_float ? largest_float : rate * log2_e) {}

  template <u32 N>
  ROWJIT_DEVICE void add(const Vec<float, N>& values) {
    const float max = ptx::max(state.max, Max::of(values));
    const float sum = Sum::of(map([&](float value) { return term(value, max); }, values));
    state = {max, state.sum * term(state.max, max) + sum};
  }

  ROWJIT_DEVICE State merge(State a, State b) const {
    const float max = ptx::max(a.max, b.max);
    return {max, a.sum * term(a.max, max) + b.sum * term(b.max, max)};
  }

  // Subtracting before scaling costs an instruction, and keeps huge values exact and finite.
  ROWJIT_DEVICE float term(float value, float max) const {
    return ptx::exp2((value - max) * rate_log2);
  }
};

// The mean, and the sum of squared deviations from it, merged by the formula of Chan et al.
struct Moments {
  static constexpr bool commutes = false;

  struct State {
    float mean = 0;
    float squared_deviation = 0;
    float count = 0;
  } state;

  template <u32 N>
  ROWJIT_DEVICE void add(const Vec<float, N>& values) {
    const float mean = Sum::of(values) * (1.0F / N);
    const auto deviation = values - mean;
    state = merge(state, {mean, Sum::of(deviation * deviation), N});
  }

  ROWJIT_DEVICE State merge(State a, State b) const {
    const float count = a.count + b.count;
    const float share = a.count == 0 ? 1 : b.count * ptx::approximate_reciprocal(count);
    const float gap = b.mean - a.mean;
    const float between = (gap * a.count) * (gap * share);
    return {a.mean + gap * share, a.squared_deviation + b.squared_deviation + between, count};
  }
};

// Two reductions seen as one, so that they share an exchange.
template <class First, class Second>
struct Pair {
  static constexpr bool commutes = First::commutes && Second::commutes;

  struct State {
    typename First::State first;
    typename Second::State second;
  };
  const First& first;
  const Second& second;

  ROWJIT_DEVICE State merge(State a, State b) const {
    return {first.merge(a.first, b.first), second.merge(a.second, b.second)};
  }
};

// Calls `update(reduction, state)` once for all of `reductions`, joined into pairs, and leaves each
// with its part of the state that comes back.
template <class Update, class First, class... Rest>
ROWJIT_DEVICE void update_together(Update update, First& first, Rest&... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    first.state = update(first, first.state);
  } else {
    update_together(
        [&]<class Others>(const Others& others, typename Others::State state) {
          using Both = Pair<First, Others>;
          const auto both = update(Both{first, others}, typename Both::State{first.state, state});
          first.state = both.first;
          return both.second;
        },
        rest...);
  }
}

// A state as the 32-bit words in which it travels.
template <class State>
struct Words {
  static constexpr u32 count = sizeof(State) / 4;
  u32 word[count];

  static ROWJIT_DEVICE Words of(State state) { return __builtin_bit_cast(Words, state); }
  ROWJIT_DEVICE State state() const { return __builtin_bit_cast(State, *this); }
};

}  // namespace rowjit::device
