#include "rowjit/calls.hpp"

#include <algorithm>

#include "runtime/kernel_store.hpp"
#include "runtime/scratch.hpp"
#include "support/errors.hpp"

namespace rowjit {
namespace {

// An operation's name, as a template argument.
template <std::size_t size>
struct OperationName {
  constexpr OperationName(const char (&name)[size]) { std::copy_n(name, size, text); }

  char text[size]{};
};

// An Argument that copies nothing.
template <class T>
struct Named {
  Named(std::string_view name, const T& value) : name(name), value(value) {}

  std::string_view name;
  const T& value;
};

// An operation has one caller, which always passes the same names, so they are looked up once.
template <OperationName op, class Options, class... Values>
void run(const Options& options, Named<Values>... arguments) {
  static const detail::Operation& operation = detail::find_operation(op.text);
  static const std::array operands{detail::operand_index(operation, arguments.name)...};

  detail::Given given;
  auto operand = operands.begin();
  (given.set(*operand++, arguments.value), ...);
  if constexpr (requires { options.scratch; }) given.set_scratch(options.scratch);
  const Runtime& runtime = options.runtime != nullptr ? *options.runtime : default_runtime();
  detail::KernelStore::of(runtime).run(operation, given, options.stream);
}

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

}  // namespace

void softmax(const ConstView& x, const View& y, const SoftmaxOptions& options) {
  run<"softmax">(options, Named("x", x), Named("y", y), Named("scale", options.scale));
}

void log_softmax(const ConstView& x, const View& y, const SoftmaxOptions& options) {
  run<"log_softmax">(options, Named("x", x), Named("y", y), Named("scale", options.scale));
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
  run<"softmax_backward">(options, Named("y", y), Named("dy", dy), Named("dx", dx),
                          Named("scale", options.scale));
}

void log_softmax_backward(const ConstView& y, const ConstView& dy, const View& dx,
                          const SoftmaxOptions& options) {
  run<"log_softmax_backward">(options, Named("y", y), Named("dy", dy), Named("dx", dx),
                              Named("scale", options.scale));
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

std::size_t norm_backward_scratch_bytes(const Dims& x_shape, std::int64_t heads) {
  return detail::scratch_bytes_for({.columns = 2}, x_shape, heads);
}

std::size_t cross_entropy_scratch_bytes(const Dims& x_shape) {
  return detail::scratch_bytes_for({.early = 1, .late = 1}, x_shape, 1);
}

}  // namespace rowjit
