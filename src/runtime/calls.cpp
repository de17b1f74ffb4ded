#include "rowjit/calls.hpp"

#include "runtime/scratch.hpp"
#include "runtime/typed_call.hpp"

namespace rowjit {
namespace {

using detail::Named;
using detail::OperationName;
using detail::run;

template <OperationName op, class Options, class... Extra>
void run_norm(const ConstView& x, const View& y, const Options& options, Extra... extra) {
  run<op>(options, Named("x", x), Named("y", y), Named("weight", options.weight),
          Named("bias", options.bias), Named("eps", options.eps),
          Named("weight_offset", options.weight_offset), Named("residual", options.residual),
          Named("residual_out", options.residual_out), Named("rstd", options.rstd),
          Named("round_before_weight", options.round_before_weight),
          Named("normalize_unrounded", options.normalize_unrounded), extra...);
}

template <OperationName op, class... Extra>
void run_norm_backward(const NormBackwardOptions& options, Extra... extra) {
  run<op>(options, Named("weight", options.weight), Named("weight_offset", options.weight_offset),
          Named("round_before_weight", options.round_before_weight),
          Named("dresidual_out", options.dresidual_out), Named("dresidual", options.dresidual),
          Named("dweight", options.dweight), Named("dbias", options.dbias), extra...);
}

template <OperationName op, class... Extra>
void run_loss(const ConstView& x, const ConstView& target, const CrossEntropyOptions& options,
              Extra... extra) {
  run<op>(options, Named("x", x), Named("target", target),
          Named("ignore_index", options.ignore_index), Named("class_weight", options.class_weight),
          Named("label_smoothing", options.label_smoothing), Named("z_loss", options.z_loss),
          Named("softcap", options.softcap), Named("logit_scale", options.logit_scale),
          Named("valid_cols", options.valid_cols), Named("average", options.average),
          Named("dloss", options.dloss), extra...);
}

[[noreturn]] void refuse_option(std::string_view op, std::string_view option) {
  detail::reject("{}: the option {} is for the backward", op, option);
}

template <OperationName op>
void run_softmax(const ConstView& x, const View& y, const SoftmaxOptions& options) {
  if (options.dmask.data != nullptr) refuse_option(op.text, "dmask");
  if (options.dtemperature.data != nullptr) refuse_option(op.text, "dtemperature");
  run<op>(options, Named("x", x), Named("y", y), Named("scale", options.scale),
          Named("temperature", options.temperature), Named("mask", options.mask),
          Named("length", options.length));
}

// The forward's options will do, mask and all, though y has what an added mask did.
template <OperationName op>
void run_softmax_backward(const ConstView& y, const ConstView& dy, const View& dx,
                          const SoftmaxOptions& options) {
  const bool reads_mask = options.mask.dtype == DType::boolean || !options.x.shape.empty();
  const ConstView mask = reads_mask ? options.mask : ConstView{};
  run<op>(options, Named("y", y), Named("dy", dy), Named("dx", dx), Named("scale", options.scale),
          Named("temperature", options.temperature), Named("length", options.length),
          Named("dmask", options.dmask), Named("mask", mask), Named("x", options.x),
          Named("dtemperature", options.dtemperature));
}

template <OperationName op, class Options, class... Extra>
void run_quantized(const ConstView& x, const View& y, const Quantization& scales,
                   const Options& options, Extra... extra) {
  const auto run_with = [&](auto... named) { run_norm<op>(x, y, options, named..., extra...); };
  std::apply(run_with, detail::named_members(scales));
}

template <OperationName op, class... Extra>
void run_gated(const ConstView& x, const ConstView& gate, const GatedRmsNormOptions& options,
               Extra... extra) {
  run<op>(options, Named("x", x), Named("gate", gate), Named("weight", options.weight),
          Named("eps", options.eps), Named("gate_first", options.gate_first), extra...);
}

template <OperationName op, class... Extra>
void run_token(const ConstView& x, const ConstView& target, const TokenLogprobOptions& options,
               Extra... extra) {
  run<op>(options, Named("x", x), Named("target", target),
          Named("ignore_index", options.ignore_index), Named("temperature", options.temperature),
          extra...);
}

template <OperationName op, class... Extra>
void run_divergence(const ConstView& x, const ConstView& other, const DivergenceOptions& options,
                    Extra... extra) {
  run<op>(options, Named("x", x), Named("other", other), Named("temperature", options.temperature),
          extra...);
}

template <OperationName op>
void run_rotary(Named<ConstView> input, const ConstView& cos, const ConstView& sin,
                Named<View> output, const RotaryOptions& options) {
  const std::int64_t unrotated = detail::unrotated_columns(op.text, input, cos);
  run<op>(options, input, Named("unrotated", unrotated), Named("cos", cos), Named("sin", sin),
          Named("interleaved", options.interleaved), output);
}

}  // namespace

void softmax(const ConstView& x, const View& y, const SoftmaxOptions& options) {
  run_softmax<"softmax">(x, y, options);
}

void log_softmax(const ConstView& x, const View& y, const SoftmaxOptions& options) {
  run_softmax<"log_softmax">(x, y, options);
}

void logsumexp(const ConstView& x, const View& y, const ReduceOptions& options) {
  run<"logsumexp">(options, Named("x", x), Named("y", y));
}

void sum(const ConstView& x, const View& y, const ReduceOptions& options) {
  run<"sum">(options, Named("x", x), Named("y", y));
}

void mean(const ConstView& x, const View& y, const ReduceOptions& options) {
  run<"mean">(options, Named("x", x), Named("y", y));
}

void max(const ConstView& x, const View& y, const ReduceOptions& options) {
  run<"max">(options, Named("x", x), Named("y", y));
}

void min(const ConstView& x, const View& y, const ReduceOptions& options) {
  run<"min">(options, Named("x", x), Named("y", y));
}

void argmax(const ConstView& x, const View& y, const ReduceOptions& options) {
  run<"argmax">(options, Named("x", x), Named("y", y));
}

void rms_norm(const ConstView& x, const View& y, const RmsNormOptions& options) {
  run_norm<"rms_norm">(x, y, options);
}

void layer_norm(const ConstView& x, const View& y, const LayerNormOptions& options) {
  run_norm<"layer_norm">(x, y, options, Named("mean", options.mean));
}

void cross_entropy(const ConstView& x, const ConstView& target, const View& loss,
                   const CrossEntropyOptions& options) {
  run_loss<"cross_entropy">(x, target, options, Named("loss", loss), Named("total", options.total),
                            Named("dx", options.dx));
}

void softmax_backward(const ConstView& y, const ConstView& dy, const View& dx,
                      const SoftmaxOptions& options) {
  run_softmax_backward<"softmax_backward">(y, dy, dx, options);
}

void log_softmax_backward(const ConstView& y, const ConstView& dy, const View& dx,
                          const SoftmaxOptions& options) {
  run_softmax_backward<"log_softmax_backward">(y, dy, dx, options);
}

void logsumexp_backward(const ConstView& x, const ConstView& dy, const View& dx,
                        const ReduceOptions& options) {
  run<"logsumexp_backward">(options, Named("x", x), Named("dy", dy), Named("dx", dx));
}

void rms_norm_backward(const ConstView& x, const ConstView& dy, const ConstView& rstd,
                       const View& dx, const NormBackwardOptions& options) {
  run_norm_backward<"rms_norm_backward">(options, Named("x", x), Named("dy", dy),
                                         Named("rstd", rstd), Named("dx", dx));
}

void layer_norm_backward(const ConstView& x, const ConstView& dy, const ConstView& mean,
                         const ConstView& rstd, const View& dx,
                         const NormBackwardOptions& options) {
  run_norm_backward<"layer_norm_backward">(options, Named("x", x), Named("dy", dy),
                                           Named("mean", mean), Named("rstd", rstd),
                                           Named("dx", dx));
}

void cross_entropy_backward(const ConstView& x, const ConstView& target, const View& dx,
                            const CrossEntropyOptions& options) {
  if (options.total.data != nullptr || options.dx.data != nullptr) {
    detail::reject("cross_entropy_backward: the options total and dx are for cross_entropy");
  }
  run_loss<"cross_entropy_backward">(x, target, options, Named("dx", dx));
}

void quantized_rms_norm(const ConstView& x, const View& y, const Quantization& quantization,
                        const RmsNormOptions& options) {
  run_quantized<"quantized_rms_norm">(x, y, quantization, options);
}

void quantized_layer_norm(const ConstView& x, const View& y, const Quantization& quantization,
                          const LayerNormOptions& options) {
  run_quantized<"quantized_layer_norm">(x, y, quantization, options, Named("mean", options.mean));
}

void gated_rms_norm(const ConstView& x, const ConstView& gate, const View& y,
                    const GatedRmsNormOptions& options) {
  if (options.dweight.data != nullptr) refuse_option("gated_rms_norm", "dweight");
  run_gated<"gated_rms_norm">(x, gate, options, Named("y", y));
}

void gated_rms_norm_backward(const ConstView& x, const ConstView& gate, const ConstView& dy,
                             const View& dx, const View& dgate,
                             const GatedRmsNormOptions& options) {
  run_gated<"gated_rms_norm_backward">(x, gate, options, Named("dy", dy), Named("dx", dx),
                                       Named("dgate", dgate), Named("dweight", options.dweight));
}

void normalize(const ConstView& x, const View& y, const NormalizeOptions& options) {
  run<"normalize">(options, Named("x", x), Named("p", options.p), Named("eps", options.eps),
                   Named("y", y));
}

void normalize_backward(const ConstView& x, const ConstView& dy, const View& dx,
                        const NormalizeOptions& options) {
  run<"normalize_backward">(options, Named("x", x), Named("p", options.p),
                            Named("eps", options.eps), Named("dy", dy), Named("dx", dx));
}

void swiglu(const ConstView& gate, const ConstView& up, const View& y,
            const SwigluOptions& options) {
  run<"swiglu">(options, Named("gate", gate), Named("up", up), Named("y", y));
}

void swiglu_backward(const ConstView& gate, const ConstView& up, const ConstView& dy,
                     const View& dgate, const View& dup, const SwigluOptions& options) {
  run<"swiglu_backward">(options, Named("gate", gate), Named("up", up), Named("dy", dy),
                         Named("dgate", dgate), Named("dup", dup));
}

void geglu(const ConstView& gate, const ConstView& up, const View& y, const GegluOptions& options) {
  run<"geglu">(options, Named("gate", gate), Named("up", up),
               Named("approximate", options.approximate), Named("y", y));
}

void geglu_backward(const ConstView& gate, const ConstView& up, const ConstView& dy,
                    const View& dgate, const View& dup, const GegluOptions& options) {
  run<"geglu_backward">(options, Named("gate", gate), Named("up", up),
                        Named("approximate", options.approximate), Named("dy", dy),
                        Named("dgate", dgate), Named("dup", dup));
}

void rotary(const ConstView& x, const ConstView& cos, const ConstView& sin, const View& y,
            const RotaryOptions& options) {
  run_rotary<"rotary">(Named("x", x), cos, sin, Named("y", y), options);
}

void rotary_backward(const ConstView& dy, const ConstView& cos, const ConstView& sin,
                     const View& dx, const RotaryOptions& options) {
  run_rotary<"rotary_backward">(Named("dy", dy), cos, sin, Named("dx", dx), options);
}

void token_logprob(const ConstView& x, const ConstView& target, const View& logprob,
                   const View& entropy, const TokenLogprobOptions& options) {
  run_token<"token_logprob">(x, target, options, Named("logprob", logprob),
                             Named("entropy", entropy));
}

void token_logprob_backward(const ConstView& x, const ConstView& target, const ConstView& dlogprob,
                            const ConstView& dentropy, const View& dx,
                            const TokenLogprobOptions& options) {
  run_token<"token_logprob_backward">(x, target, options, Named("dlogprob", dlogprob),
                                      Named("dentropy", dentropy), Named("dx", dx));
}

void kl_divergence(const ConstView& x, const ConstView& other, const View& y,
                   const DivergenceOptions& options) {
  run_divergence<"kl_divergence">(x, other, options, Named("y", y));
}

void js_divergence(const ConstView& x, const ConstView& other, const View& y,
                   const DivergenceOptions& options) {
  run_divergence<"js_divergence">(x, other, options, Named("beta", options.beta), Named("y", y));
}

void kl_divergence_backward(const ConstView& x, const ConstView& other, const ConstView& dy,
                            const View& dx, const View& dother, const DivergenceOptions& options) {
  run_divergence<"kl_divergence_backward">(x, other, options, Named("dy", dy), Named("dx", dx),
                                           Named("dother", dother));
}

void js_divergence_backward(const ConstView& x, const ConstView& other, const ConstView& dy,
                            const View& dx, const View& dother, const DivergenceOptions& options) {
  run_divergence<"js_divergence_backward">(x, other, options, Named("beta", options.beta),
                                           Named("dy", dy), Named("dx", dx),
                                           Named("dother", dother));
}

void topk(const ConstView& x, const View& values, const View& indices, const TopkOptions& options) {
  run<"topk">(options, Named("x", x), Named("k", detail::k_of("topk", "indices", indices.shape)),
              Named("smallest", options.smallest), Named("softmax", options.softmax),
              Named("values", values), Named("indices", indices),
              Named("unsorted", options.unsorted));
}

void topk_backward(const ConstView& values, const ConstView& indices, const ConstView& dvalues,
                   const View& dx, const TopkOptions& options) {
  if (options.softmax && values.shape.empty())
    detail::reject("topk_backward: softmax needs values");
  run<"topk_backward">(options, Named("dx", dx),
                       Named("k", detail::k_of("topk_backward", "indices", indices.shape)),
                       Named("indices", indices), Named("dvalues", dvalues),
                       Named("probabilities", options.softmax ? values : ConstView{}));
}

std::size_t huge_row_scratch_bytes() { return detail::spread_scratch_bytes; }

std::size_t norm_backward_scratch_bytes(const Dims& x_shape, std::int64_t heads) {
  return detail::scratch_bytes_for({.columns = 2}, x_shape, heads);
}

std::size_t cross_entropy_scratch_bytes(const Dims& x_shape) {
  return detail::scratch_bytes_for({.early = 1, .late = 1}, x_shape, 1);
}

}  // namespace rowjit
