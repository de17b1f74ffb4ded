// Every sample, as a typed call and through the C API, brings each operand to its place.
#include "rowjit/calls.hpp"

#include <cstring>
#include <set>
#include <sstream>
#include <tuple>

#include "common/catch.hpp"
#include "rowjit/rowjit.h"
#include "rowjit/serving.hpp"
#include "runtime/mock_driver.hpp"
#include "runtime/parameters.hpp"
#include "samples/samples.hpp"

namespace rowjit::testing {
namespace {

// Names as the preprocessor spells a list of them: "x, y".
class NameList {
 public:
  explicit NameList(const char* text) : text_(text) {}

  std::string next() {
    std::string name;
    std::getline(text_ >> std::ws, name, ',');
    return name;
  }

 private:
  std::istringstream text_;
};

// A sample on the mock driver, which never reads a tensor, so host memory will do.
struct Call {
  explicit Call(Sample given) : sample(std::move(given)) {
    mock_driver().compute_capability = 90;
    mock_driver().parameter_count = 0;
  }

  std::vector<Argument> arguments() {
    std::vector<Argument> arguments = sample.arguments();
    arguments.push_back({"scratch", Scratch{scratch.data(), scratch.size()}});
    return arguments;
  }

  std::uint64_t kernel_count() const { return runtime.counters().hits + runtime.counters().misses; }

  // Gives a parameter, or a member of an options struct, the value of the operand of that name.
  // Returns false if the sample has none.
  template <class T>
  bool set(T& target, const std::string& name) {
    if constexpr (std::is_same_v<T, Stream>) {
      target = stream;
    } else if constexpr (std::is_same_v<T, const Runtime*>) {
      target = &runtime;
    } else if constexpr (std::is_same_v<T, Scratch>) {
      target = {scratch.data(), scratch.size()};
    } else if constexpr (std::is_arithmetic_v<T>) {
      if (!sample.numbers.contains(name)) return false;
      target = static_cast<T>(sample.numbers.at(name).value);
    } else {
      if (!sample.tensors.contains(name) || positional.contains(name)) return false;
      target = sample.tensors.at(name).view();
    }
    return true;
  }

  template <class Number>
  bool set(PerRow<Number>& target, const std::string& name) {
    if (Number number{}; set(number, name)) {
      target = number;
    } else if (ConstView tensor; set(tensor, "row_" + name)) {
      target = tensor;
    } else {
      return false;
    }
    return true;
  }

  template <class... Members>
  void set_members(const std::string& options, NameList names, Members&... members) {
    const auto set_next = [&](auto& member) {
      const std::string name = names.next();
      is_member_set[options + "::" + name] = set(member, name);
    };
    (set_next(members), ...);
  }

  Sample sample;
  std::vector<std::byte> scratch{scratch_bytes(sample.op, sample.arguments())};
  const Runtime runtime;
  Stream stream = reinterpret_cast<Stream>(this);
  std::set<std::string> positional;  // such as a backward's dx, which is an option of its forward
  std::map<std::string, bool> is_member_set;
};

// An options struct with what the sample has for its members.
template <class Options>
struct Filled;

// The structured binding compiles only if the list has all the members.
#define OPTIONS(Options, ...)                                                    \
  template <>                                                                    \
  struct Filled<Options> : Options {                                             \
    explicit Filled(Call& call) {                                                \
      call.set_members(#Options, NameList(#__VA_ARGS__), __VA_ARGS__);           \
      [[maybe_unused]] const auto& [__VA_ARGS__] = static_cast<Options&>(*this); \
    }                                                                            \
  }

OPTIONS(SoftmaxOptions, scale, stream, runtime, temperature, mask, length, dmask, dtemperature, x,
        scratch);
OPTIONS(ReduceOptions, stream, runtime, scratch);
OPTIONS(RmsNormOptions, weight, bias, eps, weight_offset, residual, residual_out, rstd,
        round_before_weight, normalize_unrounded, stream, runtime, scratch);
OPTIONS(LayerNormOptions, weight, bias, eps, weight_offset, residual, residual_out, mean, rstd,
        round_before_weight, normalize_unrounded, stream, runtime, scratch);
OPTIONS(Quantization, scale, group_scale, static_scale, floor, power_of_two);
OPTIONS(GatedRmsNormOptions, weight, eps, gate_first, dweight, scratch, stream, runtime);
OPTIONS(NormalizeOptions, stream, runtime, p, eps, scratch);
OPTIONS(SwigluOptions, stream, runtime, scratch);
OPTIONS(GegluOptions, stream, runtime, approximate, scratch);
OPTIONS(RotaryOptions, stream, runtime, interleaved, scratch);
OPTIONS(NormBackwardOptions, weight, weight_offset, round_before_weight, dresidual_out, dresidual,
        dweight, dbias, scratch, stream, runtime);
OPTIONS(CrossEntropyOptions, ignore_index, class_weight, label_smoothing, z_loss, softcap,
        logit_scale, valid_cols, average, dloss, total, dx, scratch, stream, runtime);
OPTIONS(TokenLogprobOptions, ignore_index, temperature, stream, runtime, scratch);
OPTIONS(DivergenceOptions, temperature, beta, stream, runtime, scratch);
OPTIONS(TopkOptions, smallest, softmax, stream, runtime, unsorted, scratch);
OPTIONS(SampleOptions, stream, runtime, temperature, top_k, top_p, min_p, seed, offset, joint, bias,
        mask, request, counts, prompt_mask, repetition_penalty, frequency_penalty, presence_penalty,
        logprob, rank, top_tokens, top_logprobs, probabilities, scratch);
OPTIONS(VerifyDraftOptions, stream, runtime, draft, seed, offset, scratch);
OPTIONS(QuantizeOptions, stream, runtime, scratch);
OPTIONS(HadamardOptions, stream, runtime, group, scale, scratch);
OPTIONS(PackedHeads, q_heads, kv_heads);
OPTIONS(NormRotaryCacheOptions, stream, runtime, interleaved, q_weight, k_weight, eps,
        weight_offset, slot, k_cache, v_cache, k_scale, v_scale, scratch);
OPTIONS(RouteOptions, stream, runtime, bias, sigmoid, score_after, normalize, scale, groups,
        top_groups, group_max, valid, scratch);
OPTIONS(CombineExpertsOptions, stream, runtime, scratch);
OPTIONS(MergeAttentionOptions, stream, runtime, base2, lse, scratch);

template <class Parameter>
Parameter next_argument(Call& call, NameList& tensors) {
  if constexpr (std::is_convertible_v<Parameter, ConstView>) {
    const std::string name = tensors.next();
    Parameter view;
    call.set(view, name);
    call.positional.insert(name);
    return view;
  } else {
    return Filled<Parameter>(call);
  }
}

template <class... Parameters>
auto arguments_for(void (*)(const Parameters&...), Call& call, NameList tensors) {
  call.positional.clear();
  // Braces evaluate from left to right.
  return std::tuple<Parameters...>{next_argument<Parameters>(call, tensors)...};
}

// The function, and the operands that its leading tensors stand for.
#define TYPED_CALL(op, ...)                                                                   \
  {                                                                                           \
#op, [](Call & call) { std::apply(op, arguments_for(op, call, NameList(#__VA_ARGS__))); } \
  }

// Its option softmax is no operand: it says that `values` are the operand `probabilities`.
void call_topk_backward(Call& call) {
  auto arguments =
      arguments_for(topk_backward, call, NameList("probabilities, indices, dvalues, dx"));
  std::get<TopkOptions>(arguments).softmax = call.sample.tensors.contains("probabilities");
  std::apply(topk_backward, arguments);
}

// Its caches have an axis for the heads, which the operands have not.
void call_norm_rotary_cache(Call& call) {
  auto arguments = arguments_for(norm_rotary_cache, call, NameList("qkv, position, cos, sin, y"));
  const std::int64_t kv_heads = std::get<PackedHeads>(arguments).kv_heads;
  auto& options = std::get<NormRotaryCacheOptions>(arguments);
  for (View* cache : {&options.k_cache, &options.v_cache}) {
    if (cache->data != nullptr)
      cache->shape = {cache->shape[0] / kv_heads, kv_heads, cache->shape[1]};
  }
  std::apply(norm_rotary_cache, arguments);
}

// Null for an operation that goes only by name.
const std::map<std::string, void (*)(Call&)> typed_calls{
    TYPED_CALL(softmax, x, y),
    TYPED_CALL(log_softmax, x, y),
    TYPED_CALL(softmax_backward, y, dy, dx),
    TYPED_CALL(log_softmax_backward, y, dy, dx),
    TYPED_CALL(logsumexp, x, y),
    TYPED_CALL(logsumexp_backward, x, dy, dx),
    TYPED_CALL(sum, x, y),
    TYPED_CALL(mean, x, y),
    TYPED_CALL(max, x, y),
    TYPED_CALL(min, x, y),
    TYPED_CALL(argmax, x, y),
    TYPED_CALL(rms_norm, x, y),
    TYPED_CALL(layer_norm, x, y),
    TYPED_CALL(rms_norm_backward, x, dy, rstd, dx),
    TYPED_CALL(layer_norm_backward, x, dy, mean, rstd, dx),
    TYPED_CALL(quantized_rms_norm, x, y),
    TYPED_CALL(quantized_layer_norm, x, y),
    TYPED_CALL(gated_rms_norm, x, gate, y),
    TYPED_CALL(gated_rms_norm_backward, x, gate, dy, dx, dgate),
    TYPED_CALL(normalize, x, y),
    TYPED_CALL(normalize_backward, x, dy, dx),
    TYPED_CALL(swiglu, gate, up, y),
    TYPED_CALL(swiglu_backward, gate, up, dy, dgate, dup),
    TYPED_CALL(geglu, gate, up, y),
    TYPED_CALL(geglu_backward, gate, up, dy, dgate, dup),
    TYPED_CALL(rotary, x, cos, sin, y),
    TYPED_CALL(rotary_backward, dy, cos, sin, dx),
    TYPED_CALL(cross_entropy, x, target, loss),
    TYPED_CALL(cross_entropy_backward, x, target, dx),
    {"cross_entropy_shard", nullptr},
    {"cross_entropy_merge", nullptr},
    {"cross_entropy_shard_backward", nullptr},
    TYPED_CALL(token_logprob, x, target, logprob, entropy),
    TYPED_CALL(token_logprob_backward, x, target, dlogprob, dentropy, dx),
    TYPED_CALL(kl_divergence, x, other, y),
    TYPED_CALL(kl_divergence_backward, x, other, dy, dx, dother),
    TYPED_CALL(js_divergence, x, other, y),
    TYPED_CALL(js_divergence_backward, x, other, dy, dx, dother),
    TYPED_CALL(topk, x, values, indices),
    {"topk_backward", call_topk_backward},
    TYPED_CALL(sample, logits, token),
    TYPED_CALL(verify_draft, target, draft_tokens, tokens, accepted),
    TYPED_CALL(quantize, x, y),
    TYPED_CALL(quantized_swiglu, gate, up, y),
    TYPED_CALL(hadamard, x, y),
    TYPED_CALL(hadamard_backward, dy, dx),
    TYPED_CALL(quantized_hadamard, x, y),
    {"norm_rotary_cache", call_norm_rotary_cache},
    TYPED_CALL(route, logits, weights, experts),
    TYPED_CALL(route_backward, logits, experts, dweights, dlogits),
    TYPED_CALL(combine_experts, x, slot, weight, y),
    TYPED_CALL(merge_attention, a, a_lse, b, b_lse, y),
};

template <class T>
T parameter_as(const void* word) {
  T value;
  std::memcpy(&value, &word, sizeof(T));
  return value;
}

// Checks that `launch` gives the kernel the sample's tensors and numbers, on the call's stream.
void check_launch(Call& call, const std::function<void()>& launch) {
  const Sample& sample = call.sample;
  const std::vector<Operand> operands = operands_of(request_for(sample.op, call.arguments()));
  MockDriver& driver = mock_driver();
  driver.config = {};
  driver.parameters = {};
  // The rows come before the operands.
  driver.parameter_count = 1 + operands.size();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (detail::is_table(operands[i]))
      driver.parameter_offsets.at(1 + i) = offsetof(detail::TableParameter, tensor);
  }
  launch();
  driver.parameter_count = 0;
  driver.parameter_offsets = {};

  CHECK(driver.config.hStream == call.stream);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    const void* const word = driver.parameters.at(1 + i);
    INFO(operand.name);
    if (!operand.is_number()) {
      CHECK(word == sample.tensors.at(operand.name).memory.data());
      continue;
    }
    const auto given = sample.numbers.find(operand.name);
    const double value =
        given != sample.numbers.end() ? given->second.value : operand.default_value;
    if (operand.dtype == DType::i64) {
      CHECK(parameter_as<std::int64_t>(word) == static_cast<std::int64_t>(value));
    } else {
      CHECK(parameter_as<float>(word) == static_cast<float>(value));
    }
  }
}

// Checks that `launch` runs the kernel that the sample's operands find by name, and with them.
void check_typed_call(Call& call, const std::function<void()>& launch) {
  launch();
  REQUIRE(call.kernel_count() == 1);
  call.runtime.run(call.sample.op, call.arguments(), call.stream);
  REQUIRE(call.kernel_count() == 1);
  check_launch(call, launch);
}

TEST_CASE("typed calls pass every sample, and the samples set every option", "[samples]") {
  std::map<std::string, bool> is_member_set;
  for (const Sample& sample : samples()) {
    INFO(sample.text);
    REQUIRE(typed_calls.contains(sample.op));
    const auto typed_call = typed_calls.at(sample.op);
    if (typed_call == nullptr) continue;
    Call call(sample);
    check_typed_call(call, [&] { typed_call(call); });
    for (const auto& [member, is_set] : call.is_member_set) is_member_set[member] |= is_set;
  }
  for (const auto& [member, is_set] : is_member_set) {
    INFO("tests/samples/calls.json needs a sample that sets " << member);
    CHECK(is_set);
  }
}

Sample sample_with(const std::string& op, const std::string& tensor) {
  for (const Sample& sample : samples()) {
    if (sample.op == op && sample.tensors.contains(tensor)) return sample;
  }
  throw std::logic_error("no sample of " + op + " has " + tensor);
}

TEST_CASE("a softmax's backward takes the forward's options, and passes over an added mask") {
  Call call(sample_with("softmax_backward", "mask"));
  for (const char* name : {"mask", "x", "dtemperature"}) call.sample.tensors.erase(name);
  auto arguments = arguments_for(softmax_backward, call, NameList("y, dy, dx"));
  std::get<SoftmaxOptions>(arguments).mask = std::get<0>(arguments);
  check_typed_call(call, [&] { std::apply(softmax_backward, arguments); });
}

TEST_CASE("top-k's backward reads the forward's values only after a softmax") {
  Call call(sample_with("topk_backward", "probabilities"));
  call.sample.tensors.erase("probabilities");
  auto arguments = arguments_for(topk_backward, call, NameList("values, indices, dvalues, dx"));
  std::get<0>(arguments) = std::get<2>(arguments);
  check_typed_call(call, [&] { std::apply(topk_backward, arguments); });
}

std::vector<rowjit_argument> c_arguments(Call& call) {
  static const std::map<DType, std::int32_t> dtypes{
      {DType::f32, ROWJIT_F32},   {DType::f16, ROWJIT_F16}, {DType::bf16, ROWJIT_BF16},
      {DType::i32, ROWJIT_I32},   {DType::i64, ROWJIT_I64}, {DType::e4m3, ROWJIT_E4M3},
      {DType::e5m2, ROWJIT_E5M2}, {DType::i8, ROWJIT_I8},   {DType::boolean, ROWJIT_BOOL}};
  std::vector<rowjit_argument> arguments;
  const auto add = [&](const char* name, std::int32_t kind) -> rowjit_argument& {
    rowjit_argument& argument = arguments.emplace_back();
    argument.name = name;
    argument.kind = kind;
    return argument;
  };
  for (auto& [name, tensor] : call.sample.tensors) {
    rowjit_argument& argument = add(name.c_str(), ROWJIT_TENSOR);
    argument.dtype = dtypes.at(tensor.dtype);
    argument.data = tensor.memory.data();
    argument.rank = tensor.shape.size();
    argument.shape = tensor.shape.data();
  }
  for (const auto& [name, number] : call.sample.numbers) {
    if (number.is_integer) {
      add(name.c_str(), ROWJIT_INTEGER).integer = static_cast<std::int64_t>(number.value);
    } else {
      add(name.c_str(), ROWJIT_REAL).real = number.value;
    }
  }
  if (!call.scratch.empty()) {
    rowjit_argument& scratch = add("scratch", ROWJIT_SCRATCH);
    scratch.data = call.scratch.data();
    scratch.bytes = call.scratch.size();
  }
  return arguments;
}

void require_ok(rowjit_status status) {
  INFO(rowjit_last_error());
  REQUIRE(status == ROWJIT_OK);
}

TEST_CASE("the C API interprets, sizes and launches every sample", "[samples]") {
  for (const Sample& sample : samples()) {
    INFO(sample.text);
    Call call(sample);
    const char* const op = sample.op.c_str();
    const std::vector<rowjit_argument> arguments = c_arguments(call);

    require_ok(rowjit_interpret(op, arguments.data(), arguments.size()));
    CHECK(call.sample.results() == expected_results(sample));

    std::size_t bytes = 0;
    require_ok(rowjit_scratch_bytes(op, arguments.data(), arguments.size(), &bytes));
    CHECK(bytes == call.scratch.size());

    check_launch(call, [&] {
      require_ok(rowjit_run(nullptr, op, arguments.data(), arguments.size(), call.stream));
    });
  }
}

}  // namespace
}  // namespace rowjit::testing
