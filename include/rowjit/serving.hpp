// Typed calls for the steps of an inference server. What calls.hpp says of its own holds for these,
// and docs/serving.md has their semantics.
#pragma once

#include <cstdint>
#include <optional>

#include "rowjit/calls.hpp"

namespace rowjit {

#pragma GCC visibility push(default)

// A number for all rows, or a tensor with a value for each. A CUDA graph keeps a number as it was
// captured, and reads a tensor in each replay.
template <class Number>
struct PerRow {
  PerRow(Number number) : number(number) {}
  PerRow(const ConstView& tensor) : tensor(tensor) {}
  PerRow(const View& tensor) : tensor(tensor) {}

  std::optional<Number> number{};
  ConstView tensor{};
};

struct SampleOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  PerRow<float> temperature = 1;   // 0 takes the largest logit
  PerRow<std::int64_t> top_k = 0;  // 0 keeps all
  PerRow<float> top_p = 1;
  PerRow<float> min_p = 0;
  PerRow<std::int64_t> seed = 0;  // rows that share this and the offset share their noise
  PerRow<std::int64_t> offset = 0;
  bool joint = false;       // top-p measures the original probabilities, and not what top-k leaves
  ConstView bias{};         // added to the logits
  ConstView mask{};         // token j is bit j % 32 of the i32 word j / 32, and 0 bans it
  ConstView request{};      // for each row, its row of the next two
  ConstView counts{};       // how often each token is in a request's output
  ConstView prompt_mask{};  // the tokens of its prompt, as bits like those of `mask`
  PerRow<float> repetition_penalty = 1;
  PerRow<float> frequency_penalty = 0;
  PerRow<float> presence_penalty = 0;
  View logprob{};  // receives the token's; this and the next three are of the raw logits
  View rank{};
  View top_tokens{};  // the length of its last axis is how many of the best it receives
  View top_logprobs{};
  View probabilities{};  // receives the distribution that the token is drawn from
  Scratch scratch{};
};

// Draws a column of each row, or gives -1 if there is none to draw. With `probabilities`, `token`
// may be left out.
void sample(const ConstView& logits, const View& token, const SampleOptions& options = {});

struct VerifyDraftOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  ConstView draft{};  // what the draft tokens were drawn from; without it, they were certain
  PerRow<std::int64_t> seed = 0;  // for each sequence
  PerRow<std::int64_t> offset = 0;
  Scratch scratch{};
};

// `target` has probabilities, of shape (batch, steps + 1, cols), and `draft_tokens` is (batch,
// steps). `tokens` receives the `accepted` ones of the draft, then one that was drawn, and then -1.
void verify_draft(const ConstView& target, const ConstView& draft_tokens, const View& tokens,
                  const View& accepted, const VerifyDraftOptions& options = {});

struct QuantizeOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  Scratch scratch{};
};

void quantize(const ConstView& x, const View& y, const Quantization& quantization,
              const QuantizeOptions& options = {});
void quantized_swiglu(const ConstView& gate, const ConstView& up, const View& y,
                      const Quantization& quantization, const SwigluOptions& options = {});

struct HadamardOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  std::int64_t group = 0;  // the columns that are transformed together; 0 for the whole row
  float scale = 1;         // multiplies the result
  Scratch scratch{};
};

// Orthonormal. What is transformed together has a power of two of columns, up to 32,768.
void hadamard(const ConstView& x, const View& y, const HadamardOptions& options = {});
void hadamard_backward(const ConstView& dy, const View& dx, const HadamardOptions& options = {});

// The options' scale must be 1.
void quantized_hadamard(const ConstView& x, const View& y, const Quantization& quantization,
                        const HadamardOptions& options = {});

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

// The queries' heads come first, then the keys', and then as many of the values.
struct PackedHeads {
  std::int64_t q_heads = 0;
  std::int64_t kv_heads = 0;
};

struct NormRotaryCacheOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  bool interleaved = false;  // pairs neighbours, and not the two halves
  ConstView q_weight{};      // with this and k_weight, those heads get an RMS norm first
  ConstView k_weight{};
  float eps = 1e-6F;
  float weight_offset = 0;
  ConstView slot{};  // i32 or i64 for each token; one outside the caches writes nothing
  View k_cache{};    // (..., kv_heads, cols), where the leading axes count the slots
  View v_cache{};
  ConstView k_scale{};  // f32, with no axes or one for each token; divides what k_cache gets
  ConstView v_scale{};
  Scratch scratch{};
};

// qkv and y are (tokens, heads, cols). cos and sin are (positions, pairs), and any columns of a
// head after those pairs are not rotated. The heads of a cache must be evenly spaced throughout.
void norm_rotary_cache(const ConstView& qkv, const ConstView& position, const ConstView& cos,
                       const ConstView& sin, const View& y, const PackedHeads& heads,
                       const NormRotaryCacheOptions& options = {});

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
