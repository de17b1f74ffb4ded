// With serving.hpp, one call for each operation but those of a sharded cross entropy, which go by
// name. Each queues its work on a stream and returns.
//
// Tensors are in GPU memory, and rows run along the last axis. A matrix output may be a matrix
// input of the same layout. Set options by name, because these structs gain members.
#pragma once

#include <cstdint>

#include "rowjit/runtime.hpp"
#include "rowjit/view.hpp"

namespace rowjit {

#pragma GCC visibility push(default)

// Any call may have this much more Scratch than it needs. A few rows of millions of columns then
// spread over the whole GPU, and not over a cluster each.
std::size_t huge_row_scratch_bytes();

struct SoftmaxOptions {
  float scale = 1;  // multiplies x
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  ConstView temperature{};  // divides each row of x
  ConstView mask{};         // added after that; a boolean one keeps the columns where it is true
  ConstView length{};       // i32 or i64 for each row: later columns count as -inf
  View dmask{};             // receives the mask's gradient; this and the rest are for the backward
  View dtemperature{};      // receives the temperature's, for each row
  ConstView x{};            // the forward's, which only dtemperature needs
  Scratch scratch{};
};

void softmax(const ConstView& x, const View& y, const SoftmaxOptions& options = {});
void log_softmax(const ConstView& x, const View& y, const SoftmaxOptions& options = {});

// From the forward's y, and its options.
void softmax_backward(const ConstView& y, const ConstView& dy, const View& dx,
                      const SoftmaxOptions& options = {});
void log_softmax_backward(const ConstView& y, const ConstView& dy, const View& dx,
                          const SoftmaxOptions& options = {});

struct ReduceOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  Scratch scratch{};
};

// In these, y has one element for each row.
void logsumexp(const ConstView& x, const View& y, const ReduceOptions& options = {});
void sum(const ConstView& x, const View& y, const ReduceOptions& options = {});
void mean(const ConstView& x, const View& y, const ReduceOptions& options = {});
void max(const ConstView& x, const View& y, const ReduceOptions& options = {});
void min(const ConstView& x, const View& y, const ReduceOptions& options = {});

// y is i32 or i64. NaN counts as the largest, and of equals the first wins.
void argmax(const ConstView& x, const View& y, const ReduceOptions& options = {});

// dy has one element for each row.
void logsumexp_backward(const ConstView& x, const ConstView& dy, const View& dx,
                        const ReduceOptions& options = {});

struct RmsNormOptions {
  ConstView weight{};
  ConstView bias{};
  float eps = 1e-6F;
  float weight_offset = 0;           // added to the weight in fp32
  ConstView residual{};              // added to x before the norm
  View residual_out{};               // receives that sum
  View rstd{};                       // receives 1 / sqrt(mean square + eps) of each row
  bool round_before_weight = false;  // to the dtype of x, as Llama does
  bool normalize_unrounded = false;  // x + residual in fp32, and not as it is stored
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  Scratch scratch{};
};

void rms_norm(const ConstView& x, const View& y, const RmsNormOptions& options = {});

struct LayerNormOptions {
  ConstView weight{};
  ConstView bias{};
  float eps = 1e-5F;
  float weight_offset = 0;
  ConstView residual{};
  View residual_out{};
  View mean{};  // receives the mean of each row
  View rstd{};  // receives 1 / sqrt(variance + eps) of each row
  bool round_before_weight = false;
  bool normalize_unrounded = false;
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  Scratch scratch{};
};

void layer_norm(const ConstView& x, const View& y, const LayerNormOptions& options = {});

// What y is divided by before it is rounded to e4m3, e5m2 or i8. Set exactly one of the three
// tensors; each is f32, and may have any strides, so column-major scales need no option.
struct Quantization {
  View scale{};               // receives one for each row
  View group_scale{};         // receives one for each 128 columns of each row
  ConstView static_scale{};   // has no axes, or an element for each row
  float floor = 0;            // a scale is fitted to at least this magnitude
  bool power_of_two = false;  // rounds a fitted scale up to one, as UE8M0 needs
};

void quantized_rms_norm(const ConstView& x, const View& y, const Quantization& quantization,
                        const RmsNormOptions& options = {});
void quantized_layer_norm(const ConstView& x, const View& y, const Quantization& quantization,
                          const LayerNormOptions& options = {});

struct GatedRmsNormOptions {
  ConstView weight{};
  float eps = 1e-6F;
  bool gate_first = false;  // normalizes x * silu(gate)
  View dweight{};           // only for the backward; needs norm_backward_scratch_bytes
  Scratch scratch{};
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
};

void gated_rms_norm(const ConstView& x, const ConstView& gate, const View& y,
                    const GatedRmsNormOptions& options = {});
void gated_rms_norm_backward(const ConstView& x, const ConstView& gate, const ConstView& dy,
                             const View& dx, const View& dgate,
                             const GatedRmsNormOptions& options = {});

struct NormalizeOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  float p = 2;         // the norm's order; may be infinite
  float eps = 1e-12F;  // the least divisor
  Scratch scratch{};
};

// Divides each row by its p-norm.
void normalize(const ConstView& x, const View& y, const NormalizeOptions& options = {});
void normalize_backward(const ConstView& x, const ConstView& dy, const View& dx,
                        const NormalizeOptions& options = {});

struct SwigluOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  Scratch scratch{};
};

// y = silu(gate) * up. The two may be the halves of a packed projection, and so may their
// gradients.
void swiglu(const ConstView& gate, const ConstView& up, const View& y,
            const SwigluOptions& options = {});
void swiglu_backward(const ConstView& gate, const ConstView& up, const ConstView& dy,
                     const View& dgate, const View& dup, const SwigluOptions& options = {});

struct GegluOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  bool approximate = false;  // takes gelu's tanh form
  Scratch scratch{};
};

// The same with gelu.
void geglu(const ConstView& gate, const ConstView& up, const View& y,
           const GegluOptions& options = {});
void geglu_backward(const ConstView& gate, const ConstView& up, const ConstView& dy,
                    const View& dgate, const View& dup, const GegluOptions& options = {});

struct RotaryOptions {
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  bool interleaved = false;  // pairs neighbours, and not the two halves of the rotated columns
  Scratch scratch{};
};

// cos and sin have a column for each pair, and their other axes broadcast to those of x. Any
// columns of x beyond those pairs pass unchanged.
void rotary(const ConstView& x, const ConstView& cos, const ConstView& sin, const View& y,
            const RotaryOptions& options = {});
void rotary_backward(const ConstView& dy, const ConstView& cos, const ConstView& sin,
                     const View& dx, const RotaryOptions& options = {});

struct NormBackwardOptions {
  ConstView weight{};
  float weight_offset = 0;
  bool round_before_weight = false;
  ConstView dresidual_out{};  // the gradient of the forward's residual_out
  View dresidual{};           // receives dx once more, for a residual of another dtype
  View dweight{};             // this and dbias need scratch
  View dbias{};
  Scratch scratch{};
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
};

// x is what the forward normalized: its residual_out, if it had a residual.
void rms_norm_backward(const ConstView& x, const ConstView& dy, const ConstView& rstd,
                       const View& dx, const NormBackwardOptions& options = {});
void layer_norm_backward(const ConstView& x, const ConstView& dy, const ConstView& mean,
                         const ConstView& rstd, const View& dx,
                         const NormBackwardOptions& options = {});

// Enough for either backward, with dweight and dbias. `heads` is the product of their axes but the
// last: 1 for (cols), and batch for (batch, 1, cols).
std::size_t norm_backward_scratch_bytes(const Dims& x_shape, std::int64_t heads = 1);

struct CrossEntropyOptions {
  std::int64_t ignore_index = -100;
  ConstView class_weight{};
  float label_smoothing = 0;
  float z_loss = 0;             // the weight of logsumexp^2
  float softcap = 0;            // if positive, logits become softcap * tanh(logit / softcap)
  float logit_scale = 1;        // multiplies x, before the cap
  std::int64_t valid_cols = 0;  // if positive, later columns are padding
  bool average = false;         // divides total and dx by the targets' weight; needs scratch
  ConstView dloss{};            // multiplies each row of dx
  View total{};                 // receives the sum of the losses; needs scratch
  View dx{};                    // receives the gradient; may be x
  Scratch scratch{};
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
};

// The loss of each row: 0 if its target is ignore_index, and NaN if that is any other non-column.
void cross_entropy(const ConstView& x, const ConstView& target, const View& loss,
                   const CrossEntropyOptions& options = {});

// The gradient alone. The options must not have total or dx.
void cross_entropy_backward(const ConstView& x, const ConstView& target, const View& dx,
                            const CrossEntropyOptions& options = {});

// Enough for either call, with total and average.
std::size_t cross_entropy_scratch_bytes(const Dims& x_shape);

struct TokenLogprobOptions {
  std::int64_t ignore_index = -100;
  float temperature = 1;
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  Scratch scratch{};
};

// `entropy` may be left out, and so may either of the backward's two gradients.
void token_logprob(const ConstView& x, const ConstView& target, const View& logprob,
                   const View& entropy, const TokenLogprobOptions& options = {});
void token_logprob_backward(const ConstView& x, const ConstView& target, const ConstView& dlogprob,
                            const ConstView& dentropy, const View& dx,
                            const TokenLogprobOptions& options = {});

struct DivergenceOptions {
  float temperature = 1;
  float beta = 0.5;  // the share of softmax(x) in the mixture; only Jensen-Shannon has one
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  Scratch scratch{};
};

// Of softmax(x) from softmax(other). y and dy have one element for each row. Either of dx and
// dother may be left out.
void kl_divergence(const ConstView& x, const ConstView& other, const View& y,
                   const DivergenceOptions& options = {});
void js_divergence(const ConstView& x, const ConstView& other, const View& y,
                   const DivergenceOptions& options = {});
void kl_divergence_backward(const ConstView& x, const ConstView& other, const ConstView& dy,
                            const View& dx, const View& dother,
                            const DivergenceOptions& options = {});
void js_divergence_backward(const ConstView& x, const ConstView& other, const ConstView& dy,
                            const View& dx, const View& dother,
                            const DivergenceOptions& options = {});

struct TopkOptions {
  bool smallest = false;
  bool softmax = false;  // values receives the softmax of the winners
  Stream stream = nullptr;
  const Runtime* runtime = nullptr;
  bool unsorted = false;  // gives the winners in whichever order is quickest
  Scratch scratch{};
};

// k is the length of the last axis of `indices`, from 1 to 8192.
void topk(const ConstView& x, const View& values, const View& indices,
          const TopkOptions& options = {});

// It reads the forward's `values` only if the options have softmax.
void topk_backward(const ConstView& values, const ConstView& indices, const ConstView& dvalues,
                   const View& dx, const TopkOptions& options = {});

#pragma GCC visibility pop

}  // namespace rowjit
