#include "bench/suites.hpp"

#include <algorithm>
#include <string_view>

namespace rowjit::tools {
namespace {

using Widths = std::vector<std::int64_t>;
using Options = std::map<std::string, std::string>;

constexpr std::int64_t longest = 262144;

const Widths odd_widths{129, 769, 4099, 50257, 262207};
const Widths hidden_sizes{768, 896, 2304, 2880, 3584, 5120, 5376, 7168};
const Widths vocabularies{32000, 50257, 128256, 129280, 151936, 201088, 202048, 256000, 262208};

struct ExampleFormula {
  std::string_view name;
  std::string_view text;
};

constexpr ExampleFormula example_formulas[]{
#include "example_formulas.inc"
};

// An example at the shapes of real models.
struct Step {
  std::string name;
  std::vector<std::string> cols;
  std::vector<std::string> axes{};
  std::vector<std::string> settings{};
  bool has_goal = true;
};

const std::vector<Step> steps{
    {"adaln", {"1152"}, {"tokens=256"}},
    {"adaln", {"3072"}, {"tokens=4096"}},
    {"gated_adaln", {"1152"}, {"tokens=256"}},
    {"gated_adaln", {"3072"}, {"tokens=4096"}},
    {"swiglu_fp8", {"2048", "14336"}},
    {"norm_rotary_cache", {"128"}, {"heads=8"}},
    {"norm_rotary_cache", {"128"}, {"heads=32"}},
    {"partial_rotary", {"128"}, {"heads=8"}},
    {"partial_rotary", {"128"}, {"heads=32"}},
    {"interleaved_rotary", {"128"}, {"heads=8"}},
    {"interleaved_rotary", {"128"}, {"heads=32"}},
    {"combine_experts", {"7168", "2048"}},
    {"grammar_bitmask", {"128256", "151936"}},
    // Selecting takes longer than reading so short a row.
    {.name = "router", .cols = {"128", "256"}, .settings = {"bias=true"}, .has_goal = false},
    {.name = "grouped_router", .cols = {"256"}, .has_goal = false},
};

Widths powers_of_two(std::int64_t first, std::int64_t last) {
  Widths widths;
  for (std::int64_t cols = first; cols <= last; cols *= 2) widths.push_back(cols);
  return widths;
}

class Suite {
 public:
  explicit Suite(std::vector<DType> dtypes) : dtypes_(std::move(dtypes)) {}

  void add(const std::string& op, const Widths& widths, double goal, Options options = {}) {
    if (op == "layer_norm") options["bias"] = "true";
    if (op == "layer_norm_backward") options["dbias"] = "true";
    for (const DType dtype : dtypes_) {
      for (const std::int64_t cols : widths) {
        cases_.push_back({{{.op = op, .cols = cols, .dtype = dtype, .options = options}}, goal});
      }
    }
  }

  std::vector<BenchCase> cases() && { return std::move(cases_); }

 private:
  std::vector<DType> dtypes_;
  std::vector<BenchCase> cases_;
};

std::vector<BenchCase> quick_suite() {
  Suite suite({DType::bf16});
  suite.add("softmax", {4096, 131072}, 0.97);
  suite.add("rms_norm", {4096}, 0.97);
  suite.add("layer_norm", {4096}, 0.97);
  suite.add("cross_entropy", {50257}, 0.97);
  return std::move(suite).cases();
}

std::vector<BenchCase> forward_suite() {
  Suite suite({DType::bf16, DType::f32});
  for (const std::string op : {"softmax", "rms_norm", "layer_norm"}) {
    suite.add(op, powers_of_two(128, 65536), 0.97);
    suite.add(op, {131072, longest}, op == "softmax" ? 0.97 : 0.96);
    suite.add(op, odd_widths, 0.96);
    suite.add(op, op == "softmax" ? Widths{32000, 151936, 262208} : Widths{896, 2880, 7168}, 0.96);
  }
  suite.add("log_softmax", {1024, 50257, 262208}, 0.96);
  suite.add("cross_entropy", powers_of_two(4096, longest), 0.97);
  suite.add("cross_entropy", {4099, 50257, 151936, 262208}, 0.97);
  for (const char* op : {"logsumexp", "sum", "max"}) suite.add(op, {4096, 50257, 262208}, 0.97);

  std::vector<BenchCase> cases = std::move(suite).cases();
  cases.push_back({{{.op = "softmax", .cols = 131072, .rows = 16384}}, 0.99});
  cases.push_back({{{.op = "softmax", .cols = 1 << 20}}, 0.80});
  return cases;
}

std::vector<BenchCase> backward_suite() {
  Suite suite({DType::bf16, DType::f32});
  suite.add("softmax_backward", powers_of_two(128, longest), 0.97);
  suite.add("softmax_backward", odd_widths, 0.96);
  for (const char* op : {"rms_norm_backward", "layer_norm_backward"}) {
    suite.add(op, powers_of_two(128, 16384), 0.95);
    suite.add(op, hidden_sizes, 0.95);
    suite.add(op, powers_of_two(32768, longest), 0.80);
  }
  suite.add("cross_entropy", vocabularies, 0.95, {{"dx", "true"}});
  return std::move(suite).cases();
}

std::vector<BenchCase> fused_suite() {
  std::vector<BenchCase> cases;
  const auto add = [&](KernelOptions kernel) {
    kernel.cols = {"4096", "50257", "131072"};
    kernel.dtypes = {"bf16"};
    for (const KernelChoice& choice : kernel.all()) {
      cases.push_back({choice, kernel.backward ? 0.80 : 0.93});
    }
  };
  const auto add_both = [&](KernelOptions kernel) {
    add(kernel);
    kernel.backward = true;
    add(kernel);
  };
  for (const char* scale : {"scale=true", "group_scale=true", "static_scale=true"}) {
    add({.op = "quantized_rms_norm", .settings = {"residual=true", "y=e4m3", scale}});
  }
  add({.op = "quantized_rms_norm", .settings = {"residual=true", "y=i8", "scale=true"}});
  add({.op = "quantized_layer_norm",
       .settings = {"residual=true", "bias=true", "y=e4m3", "scale=true"}});
  add_both({.op = "gated_rms_norm"});
  add_both({.op = "softmax", .settings = {"temperature=true", "length=true"}});
  add({.op = "softmax", .settings = {"temperature=true", "length=true", "mask=true"}});
  add({.op = "softmax",
       .settings = {"temperature=true", "length=true", "dmask=true"},
       .backward = true});
  for (const char* op :
       {"token_logprob", "kl_divergence", "js_divergence", "cross_entropy_shard"}) {
    add_both({.op = op});
  }
  add({.op = "argmax"});
  add_both({.op = "topk", .settings = {"k=50"}});
  for (const auto& [name, text] : example_formulas) {
    // It is built in too, and timed above.
    if (name == "gated_rms_norm") continue;
    if (std::ranges::count(steps, name, &Step::name) != 0) continue;
    add_both({.op = std::string(name), .formula = std::string(text)});
  }
  return cases;
}

std::vector<BenchCase> steps_suite() {
  std::vector<BenchCase> cases;
  for (const Step& step : steps) {
    const auto* example = std::ranges::find(example_formulas, step.name, &ExampleFormula::name);
    for (const bool backward : {false, true}) {
      const KernelOptions kernel{.op = step.name,
                                 .cols = step.cols,
                                 .dtypes = {"bf16"},
                                 .settings = step.settings,
                                 .axes = step.axes,
                                 .formula = std::string(example->text),
                                 .backward = backward};
      for (const KernelChoice& choice : kernel.all()) {
        cases.push_back({choice});
        if (step.has_goal) cases.back().goal = backward ? 0.88 : 0.93;
      }
    }
  }
  return cases;
}

}  // namespace

std::vector<BenchCase> bench_suite(const std::string& name) {
  // The last has no cases of this kind, but a misspelling of it should find it.
  index_of_name("suite", name, {"quick", "forward", "backward", "fused", "steps", "host"});
  if (name == "quick") return quick_suite();
  if (name == "fused") return fused_suite();
  if (name == "steps") return steps_suite();
  return name == "forward" ? forward_suite() : backward_suite();
}

}  // namespace rowjit::tools
