#include "rowjit/serving.hpp"
#include "runtime/typed_call.hpp"

namespace rowjit {
namespace {

using detail::k_of;
using detail::Named;
using detail::OperationName;
using detail::run;

template <OperationName op, class Options, class... Extra>
void run_quantized(const Quantization& scales, const Options& options, Extra... extra) {
  std::apply([&](auto... named) { run<op>(options, named..., extra...); },
             detail::named_members(scales));
}

template <OperationName op, class AnyView, class... Extra>
void run_route(const ConstView& logits, const AnyView& experts, const RouteOptions& options,
               Extra... extra) {
  run<op>(options, Named("logits", logits), Named("k", k_of(op.text, "experts", experts.shape)),
          Named("experts", experts), Named("sigmoid", options.sigmoid),
          Named("score_after", options.score_after), Named("normalize", options.normalize),
          Named("scale", options.scale), extra...);
}

// With a row for each slot and head.
View cache_as_table(std::string_view name, const View& cache, std::int64_t kv_heads) {
  const auto& [data, dtype, shape, strides] = cache;
  if (data == nullptr && shape.empty()) return cache;
  const std::size_t rank = shape.size();
  if (rank < 3 || shape[rank - 2] != kv_heads) {
    detail::reject(
        "norm_rotary_cache: {} has shape {}; with kv_heads {} it must have (..., slots, {}, cols)",
        name, detail::shape_text(shape), kv_heads, kv_heads);
  }
  const std::int64_t entries = detail::row_count("norm_rotary_cache", name, shape);
  View table{data, dtype, {entries, shape[rank - 1]}};
  if (strides.empty() || entries == 0) return table;
  if (strides.size() != rank) {
    detail::reject("norm_rotary_cache: {} has shape {} but strides {}", name,
                   detail::shape_text(shape), detail::shape_text(strides));
  }
  std::int64_t step = 0;
  std::int64_t inner_entries = 1;
  for (std::size_t axis = rank - 1; axis-- > 0; inner_entries *= shape[axis]) {
    if (shape[axis] == 1) continue;
    if (inner_entries == 1) step = strides[axis];
    if (strides[axis] % inner_entries == 0 && strides[axis] / inner_entries == step) continue;
    detail::reject(
        "norm_rotary_cache: {} has strides {}; its heads must be evenly spaced throughout, "
        "as those of a contiguous tensor are",
        name, detail::shape_text(strides));
  }
  table.strides = {step, strides[rank - 1]};
  return table;
}

}  // namespace

void sample(const ConstView& logits, const View& token, const SampleOptions& options) {
  std::optional<std::int64_t> top_n;
  for (const View* best : {&options.top_logprobs, &options.top_tokens}) {
    if (!best->shape.empty()) top_n = best->shape[best->shape.size() - 1];
  }
  run<"sample">(
      options, Named("logits", logits), Named("temperature", options.temperature.number),
      Named("row_temperature", options.temperature.tensor), Named("top_k", options.top_k.number),
      Named("row_top_k", options.top_k.tensor), Named("top_p", options.top_p.number),
      Named("row_top_p", options.top_p.tensor), Named("min_p", options.min_p.number),
      Named("row_min_p", options.min_p.tensor), Named("seed", options.seed.number),
      Named("row_seed", options.seed.tensor), Named("offset", options.offset.number),
      Named("row_offset", options.offset.tensor), Named("joint", options.joint),
      Named("bias", options.bias), Named("mask", options.mask), Named("request", options.request),
      Named("counts", options.counts), Named("prompt_mask", options.prompt_mask),
      Named("repetition_penalty", options.repetition_penalty.number),
      Named("row_repetition_penalty", options.repetition_penalty.tensor),
      Named("frequency_penalty", options.frequency_penalty.number),
      Named("row_frequency_penalty", options.frequency_penalty.tensor),
      Named("presence_penalty", options.presence_penalty.number),
      Named("row_presence_penalty", options.presence_penalty.tensor), Named("top_n", top_n),
      Named("token", token), Named("logprob", options.logprob), Named("rank", options.rank),
      Named("top_tokens", options.top_tokens), Named("top_logprobs", options.top_logprobs),
      Named("probabilities", options.probabilities));
}

void verify_draft(const ConstView& target, const ConstView& draft_tokens, const View& tokens,
                  const View& accepted, const VerifyDraftOptions& options) {
  const Dims& shape = draft_tokens.shape;
  if (shape.empty())
    detail::reject("verify_draft: draft_tokens has no axes; its last must count the steps");
  run<"verify_draft">(options, Named("target", target), Named("steps", shape[shape.size() - 1]),
                      Named("draft_tokens", draft_tokens), Named("draft", options.draft),
                      Named("seed", options.seed.number), Named("row_seed", options.seed.tensor),
                      Named("offset", options.offset.number),
                      Named("row_offset", options.offset.tensor), Named("tokens", tokens),
                      Named("accepted", accepted));
}

void quantize(const ConstView& x, const View& y, const Quantization& quantization,
              const QuantizeOptions& options) {
  run_quantized<"quantize">(quantization, options, Named("x", x), Named("y", y));
}

void quantized_swiglu(const ConstView& gate, const ConstView& up, const View& y,
                      const Quantization& quantization, const SwigluOptions& options) {
  run_quantized<"quantized_swiglu">(quantization, options, Named("gate", gate), Named("up", up),
                                    Named("y", y));
}

void hadamard(const ConstView& x, const View& y, const HadamardOptions& options) {
  run<"hadamard">(options, Named("x", x), Named("group", options.group),
                  Named("scale", options.scale), Named("y", y));
}

void hadamard_backward(const ConstView& dy, const View& dx, const HadamardOptions& options) {
  run<"hadamard_backward">(options, Named("dy", dy), Named("group", options.group),
                           Named("scale", options.scale), Named("dx", dx));
}

void quantized_hadamard(const ConstView& x, const View& y, const Quantization& quantization,
                        const HadamardOptions& options) {
  if (options.scale != 1) detail::reject("quantized_hadamard: the option scale is for hadamard");
  run_quantized<"quantized_hadamard">(quantization, options, Named("x", x),
                                      Named("group", options.group), Named("y", y));
}

void route(const ConstView& logits, const View& weights, const View& experts,
           const RouteOptions& options) {
  run_route<"route">(logits, experts, options, Named("bias", options.bias),
                     Named("groups", options.groups), Named("top_groups", options.top_groups),
                     Named("group_max", options.group_max), Named("valid", options.valid),
                     Named("weights", weights));
}

void route_backward(const ConstView& logits, const ConstView& experts, const ConstView& dweights,
                    const View& dlogits, const RouteOptions& options) {
  run_route<"route_backward">(logits, experts, options, Named("dweights", dweights),
                              Named("dlogits", dlogits));
}

void combine_experts(const ConstView& x, const ConstView& slot, const ConstView& weight,
                     const View& y, const CombineExpertsOptions& options) {
  run<"combine_experts">(options, Named("x", x),
                         Named("k", k_of("combine_experts", "slot", slot.shape)),
                         Named("slot", slot), Named("weight", weight), Named("y", y));
}

void norm_rotary_cache(const ConstView& qkv, const ConstView& position, const ConstView& cos,
                       const ConstView& sin, const View& y, const PackedHeads& heads,
                       const NormRotaryCacheOptions& options) {
  const std::int64_t unrotated =
      detail::unrotated_columns("norm_rotary_cache", Named("qkv", qkv), cos);
  const View k_cache = cache_as_table("k_cache", options.k_cache, heads.kv_heads);
  const View v_cache = cache_as_table("v_cache", options.v_cache, heads.kv_heads);
  run<"norm_rotary_cache">(options, Named("qkv", qkv), Named("unrotated", unrotated),
                           Named("q_heads", heads.q_heads), Named("kv_heads", heads.kv_heads),
                           Named("position", position), Named("cos", cos), Named("sin", sin),
                           Named("interleaved", options.interleaved),
                           Named("q_weight", options.q_weight), Named("k_weight", options.k_weight),
                           Named("eps", options.eps), Named("weight_offset", options.weight_offset),
                           Named("slot", options.slot), Named("k_scale", options.k_scale),
                           Named("v_scale", options.v_scale), Named("y", y),
                           Named("k_cache", k_cache), Named("v_cache", v_cache));
}

void merge_attention(const ConstView& a, const ConstView& a_lse, const ConstView& b,
                     const ConstView& b_lse, const View& y, const MergeAttentionOptions& options) {
  run<"merge_attention">(options, Named("a", a), Named("a_lse", a_lse), Named("b", b),
                         Named("b_lse", b_lse), Named("base2", options.base2), Named("y", y),
                         Named("lse", options.lse));
}

}  // namespace rowjit
