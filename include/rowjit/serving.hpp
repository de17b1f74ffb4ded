// Typed calls for the steps of an inference server. What calls.hpp says of its own holds for these,
// and docs/serving.md has their semantics.
#pragma once

#include <cstdint>

#include "rowjit/calls.hpp"

namespace rowjit {

#pragma GCC visibility push(default)

struct QuantizeOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  Scratch scratch{};
};

void quantize(const ConstView& x, const View& y, const Quantization& quantization,
              const QuantizeOptions& options = {});
void quantized_swiglu(const ConstView& gate, const ConstView& up, const View& y,
                      const Quantization& quantization, const SwigluOptions& options = {});

struct RouteOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  ConstView bias{};          // added to the scores, for the choice only
  bool sigmoid = false;      // scores by that, and not by softmax
  bool score_after = false;  // chooses by the logits, and scores only the winners
  bool normalize = false;    // divides the winners' scores by their sum
  float scale = 1;           // multiplies the weights, last
  std::int64_t groups = 0;   // of equal size; the winners come from the best `top_groups` of them
  std::int64_t top_groups = 0;
  bool group_max = false;  // ranks a group by its best score, and not by the sum of its best two
  ConstView valid{};       // a boolean for each row; false gives experts -1 and weights 0
  Scratch scratch{};
};

// k is the length of the last axis of `experts`.
void route(const ConstView& logits, const View& weights, const View& experts,
           const RouteOptions& options = {});

// From the forward's experts, and its options. Those that bear only on the choice are not read.
void route_backward(const ConstView& logits, const ConstView& experts, const ConstView& dweights,
                    const View& dlogits, const RouteOptions& options = {});

struct CombineExpertsOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  Scratch scratch{};
};

// Each row of y is the sum of weight * x[slot] along the last axis of those two, which has up to 32
// elements. A negative slot adds nothing.
void combine_experts(const ConstView& x, const ConstView& slot, const ConstView& weight,
                     const View& y, const CombineExpertsOptions& options = {});

struct MergeAttentionOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  bool base2 = false;  // of all three logsumexps
  View lse{};          // receives that of the merged state
  Scratch scratch{};
};

// A side whose logsumexp is infinite is empty.
void merge_attention(const ConstView& a, const ConstView& a_lse, const ConstView& b,
                     const ConstView& b_lse, const View& y,
                     const MergeAttentionOptions& options = {});

#pragma GCC visibility pop

}  // namespace rowjit
