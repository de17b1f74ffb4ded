// Reductions with a compound state, so that one pass serves where two seem needed.
#pragma once

#include "rowjit/thread.cuh"

namespace rowjit::device {

struct Exponential {
  float rate_log2;

  // An infinite rate would make the term of the maximum itself 0 * inf.
  ROWJIT_DEVICE explicit Exponential(float rate)
      : rate_log2(rate * log2_e > largest_float ? largest_float : rate * log2_e) {}

  // Subtracting before scaling costs an instruction, and keeps huge values exact and finite.
  ROWJIT_DEVICE float term(float value, float max) const {
    return ptx::exp2((value - max) * rate_log2);
  }

  // How far the maximum has risen. It stays finite, so a weight of 0 cancels it.
  static ROWJIT_DEVICE float rise(float from, float to) {
    return ptx::min(to - from, largest_float);
  }
};

// The maximum, and the sum of exp((value - max) * rate) for a rate that is not negative.
struct MaxSumExp : Exponential {
  using Exponential::Exponential;
  static constexpr bool commutes = false;

  struct State {
    // A finite floor: where all values are -inf, the terms are exp(-inf) and not exp(-inf + inf).
    float max = -largest_float;
    float sum = 0;
  } state;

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

// As MaxSumExp, with the sum of each term times its value's distance from the maximum.
struct Entropy : Exponential {
  using Exponential::Exponential;
  static constexpr bool commutes = false;

  struct State {
    float max = -largest_float;
    float sum = 0;
    float weighted = 0;
  } state;

  template <u32 N>
  ROWJIT_DEVICE void add(const Vec<float, N>& values) {
    state = raised(state, ptx::max(state.max, Max::of(values)));
    const auto distances = maximum(values - state.max, -largest_float);
    const auto terms = map([&](float distance) { return term(distance, 0); }, distances);
    state.sum += Sum::of(terms);
    state.weighted += Sum::of(terms * distances);
  }

  ROWJIT_DEVICE State merge(State a, State b) const {
    const float max = ptx::max(a.max, b.max);
    a = raised(a, max);
    b = raised(b, max);
    return {max, a.sum + b.sum, a.weighted + b.weighted};
  }

  ROWJIT_DEVICE State raised(State old, float max) const {
    const float decay = term(old.max, max);
    const float sum = old.sum * decay;
    return {max, sum, old.weighted * decay - sum * rise(old.max, max)};
  }
};

// A MaxSumExp of each of two rows p and q, with the sum of p's terms times how much nearer its
// maximum p is than q. A term of 0 adds nothing, even where q is -inf.
struct Divergence : Exponential {
  static constexpr bool commutes = false;

  // Scales that sum, which then stays finite even if all of q is masked with the lowest float.
  float unit;

  ROWJIT_DEVICE explicit Divergence(float rate) : Exponential(rate), unit(rate * 0x1p-32F) {}

  struct State {
    MaxSumExp::State p;
    MaxSumExp::State q;
    float weighted = 0;
  } state;

  template <u32 N>
  ROWJIT_DEVICE void add(const Vec<float, N>& p, const Vec<float, N>& q) {
    state = raised(state, ptx::max(state.p.max, Max::of(p)), ptx::max(state.q.max, Max::of(q)));
    const auto p_terms = map([&](float value) { return term(value, state.p.max); }, p);
    const auto gaps = ((p - state.p.max) - (q - state.q.max)) * unit;
    state.p.sum += Sum::of(p_terms);
    state.q.sum += Sum::of(map([&](float value) { return term(value, state.q.max); }, q));
    state.weighted += Sum::of(p_terms * where(p_terms == 0.0F, 0.0F, gaps));
  }

  ROWJIT_DEVICE State merge(State a, State b) const {
    const float p_max = ptx::max(a.p.max, b.p.max);
    const float q_max = ptx::max(a.q.max, b.q.max);
    a = raised(a, p_max, q_max);
    b = raised(b, p_max, q_max);
    return {{p_max, a.p.sum + b.p.sum}, {q_max, a.q.sum + b.q.sum}, a.weighted + b.weighted};
  }

  ROWJIT_DEVICE State raised(State old, float p_max, float q_max) const {
    const float decay = term(old.p.max, p_max);
    const float p_sum = old.p.sum * decay;
    const float shift = (rise(old.q.max, q_max) - rise(old.p.max, p_max)) * unit;
    return {{p_max, p_sum},
            {q_max, old.q.sum * term(old.q.max, q_max)},
            (decay == 0 ? 0 : old.weighted * decay) + p_sum * shift};
  }
};

// A value and its column as one number. Of two in a row, the one that should win is the larger: the
// larger value, or else the lower column. No element has the key 0.
struct alignas(8) Key {
  u32 low = 0;
  u32 order = 0;

  // In the order of the floats, with both zeros alike. NaN gets `nan_order`.
  static ROWJIT_DEVICE u32 order_of(float value, u32 nan_order = ~0U) {
    const u32 bits = ptx::as_bits(value + 0.0F);
    return value != value ? nan_order
                          : bits ^ (static_cast<u32>(static_cast<i32>(bits) >> 31) | 1U << 31);
  }

  static ROWJIT_DEVICE Key of(u32 order, i64 column) { return {~static_cast<u32>(column), order}; }

  // The orders beyond those of the infinities give NaN.
  ROWJIT_DEVICE float value() const {
    return ptx::as_float(order >> 31 != 0 ? order ^ 1U << 31 : ~order);
  }
  ROWJIT_DEVICE i64 column() const { return ~low; }

  ROWJIT_DEVICE bool operator<(Key other) const { return number() < other.number(); }
  ROWJIT_DEVICE u64 number() const { return u64{order} << 32 | low; }
};

ROWJIT_DEVICE Key better(Key a, Key b) { return a < b ? b : a; }

ROWJIT_DEVICE void put_in_order(Key& first, Key& second) {
  const Key a = first;
  const bool swaps = a < second;
  first = swaps ? second : a;
  second = swaps ? a : second;
}

// The first column with the largest value, or with a NaN.
struct ArgMax {
  static constexpr bool commutes = true;

  using State = Key;
  State state;

  template <u32 N>
  ROWJIT_DEVICE void add(const Vec<float, N>& values, Columns<N> columns) {
    const float largest = Max::of(values);
    u32 offset = N - 1;
#pragma unroll
    for (u32 i = N - 1; i-- > 0;) {
      const float value = values.element[i];
      offset = value == largest || value != value ? i : offset;
    }
    state = merge(state, Key::of(Key::order_of(largest), columns.first + offset));
  }

  ROWJIT_DEVICE State merge(State a, State b) const { return better(a, b); }
};

// The first column with the smallest value, or with a NaN.
struct ArgMin : ArgMax {
  template <u32 N>
  ROWJIT_DEVICE void add(const Vec<float, N>& values, Columns<N> columns) {
    ArgMax::add(-values, columns);
  }
};

}  // namespace rowjit::device
