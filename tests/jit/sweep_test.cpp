// Real NVRTC over a wide sweep of requests.
#include "common/catch.hpp"
#include "common/random_formulas.hpp"
#include "common/random_requests.hpp"
#include "plan/planner.hpp"
#include "rowjit/rowjit.hpp"

namespace rowjit::testing {
namespace {

// Gives the number of compiles that it took.
std::uint64_t expect_no_spills(const Request& request) {
  INFO(summary_of(request));
  const Runtime runtime({.use_disk_cache = false});
  const Kernel kernel = runtime.kernel(request);
  CHECK(kernel.resources().spill_bytes <= detail::harmless_spill_bytes);
  CHECK(kernel.resources().registers > 0);
  CHECK(kernel.cubin().size() > 1000);
  return runtime.counters().compiles;
}

TEST_CASE("no default plan spills at the benchmark's shapes") {
  const std::string op = GENERATE("softmax", "rms_norm", "layer_norm", "cross_entropy",
                                  "softmax_backward", "rms_norm_backward");
  for (const DType dtype : {DType::bf16, DType::f32}) {
    for (std::int64_t cols = 256; cols <= 262144; cols *= 4) expect_no_spills({op, cols, dtype});
    for (const std::int64_t cols : {50257, 262208}) expect_no_spills({op, cols, dtype});
  }
}

TEST_CASE("no default plan spills for random requests, and nearly all take one compile") {
  RandomRequests requests(1);
  int replaced = 0;
  for (int i = 0; i < 80; ++i)
    replaced += expect_no_spills(requests.next(i % 8 == 0 ? 31 : 20)) > 1 ? 1 : 0;
  CHECK(replaced <= 3);
}

TEST_CASE("every target compiles, and no default plan spills") {
  for (const detail::Target& target : detail::all_targets()) {
    RandomRequests requests(target.compute_capability);
    std::vector<Request> chosen{{"softmax", 131072, DType::bf16},
                                {"rms_norm_backward", 16384, DType::bf16},
                                {"quantized_rms_norm", 4096, DType::bf16, {{"y", "e4m3"}}},
                                {"topk", 128256, DType::f32, {{"k", "50"}}, 1}};
    for (int i = 0; i < 6; ++i) chosen.push_back(requests.next(20));
    for (Request& request : chosen) {
      request.arch = target.name;
      CAPTURE(request.arch);
      expect_no_spills(request);
    }
  }
}

Request filtering_sampler(std::string arch) {
  Request request{"sample", 128256, DType::f32, {{"top_k", "true"}, {"top_p", "true"}}, 1};
  request.arch = std::move(arch);
  return request;
}

TEST_CASE("the sampler compiles with clusters and without") {
  expect_no_spills(filtering_sampler(GENERATE("sm_86", "sm_90a")));
}

TEST_CASE("NVRTC 12 compiles every operation", "[.][nvrtc12]") {
  REQUIRE(compiler_info().version.starts_with("12."));
  RandomRequests requests(12);
  for (const OperationInfo& info : swept_operations()) {
    expect_no_spills(made_valid({.op = info.name,
                                 .cols = requests.one_in(2) ? 50257 : 4096,
                                 .dtype = DType::bf16,
                                 .arch = requests.one_in(4) ? "sm_80" : "sm_90a"}));
  }
  for (int i = 0; i < 10; ++i) expect_no_spills(requests.next(20));
  expect_no_spills(filtering_sampler("sm_90a"));
}

TEST_CASE("the steps of a model compile without spills", "[nvrtc12]") {
  for (const std::string name :
       {"gated_adaln", "swiglu_fp8", "norm_rotary_cache", "interleaved_rotary", "grouped_router",
        "combine_experts", "grammar_bitmask"}) {
    const Formula formula =
        Formula::load(ROWJIT_SOURCE_DIR "/docs/examples/formulas/" + name + ".row");
    for (const std::string& op : {formula.op(), formula.backward_op()}) {
      expect_no_spills({op, 256, DType::bf16});
    }
  }
}

TEST_CASE("random formulas compile, forward and backward") {
  RandomFormulas formulas(4, RandomFormulas::Kind::any);
  for (const std::int64_t cols : {1, 100, 4096, 4099, 32000, 50257, 131072, 1 << 21}) {
    const Formula formula(formulas.next());
    INFO(formula.text());
    for (const std::string& op : {formula.op(), formula.backward_op()}) {
      expect_no_spills({op, cols, DType::bf16, {{"w", "true"}, {"t", "true"}}});
    }
  }
}

TEST_CASE("fp32 weights of shifted 16-bit rows stay in registers") {
  expect_no_spills({"rms_norm", 4097, DType::bf16, {{"weight", "f32"}}});
}

TEST_CASE("the sums of a few strided rows fit a small GPU's shared memory") {
  const Request request{.op = "rms_norm_backward",
                        .cols = 320,
                        .dtype = DType::bf16,
                        .rows = 64,
                        .arch = "sm_86",
                        .strided = {"x", "dy", "dx"}};
  CHECK(source_of(request).find("_few_rows") == std::string::npos);
  expect_no_spills(request);
}

TEST_CASE("a vector that may overhang its row is still stored in one piece") {
  const std::string ptx =
      Runtime({.use_disk_cache = false}).kernel({"rms_norm", 896, DType::bf16, {}, 32}).ptx();
  CHECK(ptx.find("st.global.v4.u32") != std::string::npos);
  CHECK(ptx.find("st.global.u32") == std::string::npos);
}

TEST_CASE("a plan that spills is replaced") {
  const Request request{
      "cross_entropy_backward",
      33248,
      DType::bf16,
      {{"class_weight", "true"}, {"label_smoothing", "true"}, {"valid_cols", "true"}},
      {},
      Alignment::shifted};
  const std::uint64_t compiles = expect_no_spills(request);
  if (compiler_info().version.starts_with("13.0")) CHECK(compiles > 1);
}

}  // namespace
}  // namespace rowjit::testing
