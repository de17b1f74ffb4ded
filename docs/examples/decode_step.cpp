// The memory-bound kernels of one mixture-of-experts layer, and the sampler, as one CUDA graph.
// Random tensors stand in for the results of the matrix products and of attention.
//
//   ROWJIT_CACHE_DIR=kernels rowjit precompile decode_step.json --arch sm_90a   # needs no GPU
//   decode_step decode_step.json kernels                                        # needs no compiler
#include <cuda_runtime_api.h>

#include <bit>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <rowjit/rowjit.hpp>
#include <vector>

namespace {

using rowjit::Dims;
using rowjit::View;
using enum rowjit::DType;

// The sizes of Qwen3-30B-A3B.
constexpr std::int64_t hidden = 2048, head = 128, q_heads = 32, kv_heads = 4, vocabulary = 151936;
constexpr std::int64_t experts = 128, k = 8, expert_width = 768;
constexpr std::int64_t tokens = 6, context = 64;

void require(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::printf("CUDA failed: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

std::int64_t count_of(const Dims& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

// Managed memory lets the host fill and check the very tensors that the kernels use.
View empty(rowjit::DType dtype, const Dims& shape) {
  View view{nullptr, dtype, shape};
  require(cudaMallocManaged(&view.data, count_of(shape) * size_of(dtype), cudaMemAttachGlobal));
  return view;
}

// Of f32 or bf16.
View normal(rowjit::DType dtype, const Dims& shape) {
  static std::mt19937 bits;
  std::normal_distribution<float> draw;
  const View view = empty(dtype, shape);
  for (std::int64_t i = 0; i < count_of(shape); ++i) {
    const float value = draw(bits);
    if (dtype == f32) {
      static_cast<float*>(view.data)[i] = value;
    } else {
      static_cast<std::uint16_t*>(view.data)[i] = std::bit_cast<std::uint32_t>(value) >> 16;
    }
  }
  return view;
}

// 0, 1, 2 and so on.
View counting(const Dims& shape) {
  const View view = empty(i64, shape);
  auto* const first = static_cast<std::int64_t*>(view.data);
  std::iota(first, first + count_of(shape), 0);
  return view;
}

// Calls go by name here, so that one list of arguments serves both the launch and the check.
struct Step {
  const char* op;
  std::vector<rowjit::Argument> arguments;
};

std::vector<Step> layer() {
  const Dims rows{tokens, hidden};
  const Dims qkv{tokens, q_heads + 2 * kv_heads, head};
  const Dims attention{tokens, q_heads, head};
  const Dims cache{context * kv_heads, head};
  const Dims activations{tokens * k, expert_width};
  const View residual = empty(bf16, rows);
  const View weights = empty(f32, {tokens, k});
  const View mixed = empty(bf16, rows);
  // Column-major, as DeepGEMM takes them. The rows are a multiple of 4 already.
  View scales = empty(f32, {tokens * k, expert_width / 128});
  scales.strides = {1, tokens * k};

  // clang-format off
  return {
      {"quantized_rms_norm",
       {{"x", normal(bf16, rows)}, {"residual", normal(bf16, rows)}, {"weight", normal(bf16, {hidden})},
        {"y", empty(e4m3, rows)}, {"scale", empty(f32, {tokens})}, {"residual_out", residual}}},
      {"norm_rotary_cache",
       {{"qkv", normal(bf16, qkv)}, {"q_heads", q_heads}, {"kv_heads", kv_heads},
        {"q_weight", normal(bf16, {head})}, {"k_weight", normal(bf16, {head})},
        {"position", counting({tokens})}, {"slot", counting({tokens})},
        {"cos", normal(f32, {context, head / 2})}, {"sin", normal(f32, {context, head / 2})},
        {"y", empty(bf16, qkv)}, {"k_cache", normal(bf16, cache)}, {"v_cache", normal(bf16, cache)}}},
      {"merge_attention",
       {{"a", normal(bf16, attention)}, {"a_lse", normal(f32, {tokens, q_heads})},
        {"b", normal(bf16, attention)}, {"b_lse", normal(f32, {tokens, q_heads})},
        {"y", empty(bf16, attention)}, {"lse", empty(f32, {tokens, q_heads})}}},
      {"route",
       {{"logits", normal(f32, {tokens, experts})}, {"k", k}, {"normalize", true},
        {"weights", weights}, {"experts", empty(i64, {tokens, k})}}},
      {"quantized_swiglu",
       {{"gate", normal(bf16, activations)}, {"up", normal(bf16, activations)}, {"floor", 1e-4},
        {"y", empty(e4m3, activations)}, {"group_scale", scales}}},
      {"combine_experts",
       {{"x", normal(bf16, {tokens * k, hidden})}, {"k", k}, {"slot", counting({tokens, k})},
        {"weight", weights}, {"y", mixed}}},
      {"rms_norm",
       {{"x", mixed}, {"residual", residual}, {"weight", normal(bf16, {hidden})},
        {"y", empty(bf16, rows)}}}};
  // clang-format on
}

bool is_right(const Step& step) {
  bool is_right = true;
  for (const rowjit::OutputCheck& output : rowjit::check(step.op, step.arguments)) {
    if (output.mismatches == 0) continue;
    std::printf("%s: %s is wrong\n", step.op, output.name.c_str());
    is_right = false;
  }
  return is_right;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::puts("usage: decode_step MANIFEST CACHE_DIR");
    return 2;
  }
  cudaStream_t stream = nullptr;
  if (const cudaError_t error = cudaStreamCreate(&stream); error != cudaSuccess) {
    std::printf("skipped: %s\n", cudaGetErrorString(error));
    return 77;
  }
  const rowjit::Runtime runtime({.cache_dir = argv[2], .cache_only = true});
  runtime.warm_up(argv[1]);

  // A graph keeps the numbers that it was captured with, so the offsets are a tensor.
  const View offsets = counting({tokens});
  const View drawn = empty(i64, {tokens});
  std::vector<Step> steps = layer();
  steps.push_back({"sample",
                   {{"logits", normal(f32, {tokens, vocabulary})},
                    {"top_k", 50},
                    {"top_p", 0.9},
                    {"row_seed", counting({tokens})},
                    {"row_offset", offsets},
                    {"token", drawn}}});

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (const Step& step : steps) runtime.run(step.op, step.arguments, stream);
  require(cudaStreamEndCapture(stream, &graph));
  require(cudaGraphInstantiate(&replay, graph, 0));

  bool are_right = true;
  for (int round = 0; round < 3; ++round) {
    require(cudaGraphLaunch(replay, stream));
    require(cudaStreamSynchronize(stream));
    for (const Step& step : steps) are_right &= is_right(step);
    std::printf("tokens:");
    for (std::int64_t row = 0; row < tokens; ++row) {
      std::printf(" %lld", static_cast<long long>(static_cast<std::int64_t*>(drawn.data)[row]));
      ++static_cast<std::int64_t*>(offsets.data)[row];
    }
    std::puts("");
  }
  std::puts(are_right ? "every result matches float64" : "a result is wrong");
  return are_right ? 0 : 1;
}
