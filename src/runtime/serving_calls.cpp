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

}  // namespace

void quantize(const ConstView& x, const View& y, const Quantization& quantization,
              const QuantizeOptions& options) {
  run_quantized<"quantize">(quantization, options, Named("x", x), Named("y", y));
}

void quantized_swiglu(const ConstView& gate, const ConstView& up, const View& y,
                      const Quantization& quantization, const SwigluOptions& options) {
  run_quantized<"quantized_swiglu">(quantization, options, Named("gate", gate), Named("up", up),
                                    Named("y", y));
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

void merge_attention(const ConstView& a, const ConstView& a_lse, const ConstView& b,
                     const ConstView& b_lse, const View& y, const MergeAttentionOptions& options) {
  run<"merge_attention">(options, Named("a", a), Named("a_lse", a_lse), Named("b", b),
                         Named("b_lse", b_lse), Named("base2", options.base2), Named("y", y),
                         Named("lse", options.lse));
}

}  // namespace rowjit
