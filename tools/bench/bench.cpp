#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <future>
#include <numeric>

#include "bench/bench.hpp"
#include "bench/report_file.hpp"
#include "bench/suites.hpp"
#include "bench/workload.hpp"
#include "cli/kernel_json.hpp"
#include "cli/print.hpp"

namespace rowjit::tools {
namespace {

using Json = nlohmann::ordered_json;

constexpr int timing_length = 3;

struct ColdKernel {
  Kernel kernel;
  std::chrono::duration<double, std::milli> time;
};

std::future<ColdKernel> start_compiling(const Request& request) {
  return std::async(std::launch::async, [request] {
    const auto start = std::chrono::steady_clock::now();
    Kernel kernel = Runtime(trial_options()).kernel(request);
    return ColdKernel{std::move(kernel), std::chrono::steady_clock::now() - start};
  });
}

class Bench {
 public:
  Bench() {
    compiler_ = compiler_info().version;
    print("{}, driver for CUDA {}, NVRTC {}\n", gpu_.name(), driver_version(), compiler_);
    print("{:28} {:5} {:>8} {:>8} {:>7} {:>9} {:>6} {:>6} {:>6}  {}\n", "op", "dtype", "rows",
          "cols", "cluster", "us", "GB/s", "copy", "read", "share of ceiling");
  }

  Request request_of(const BenchCase& bench_case) const {
    return Workload::request_of(gpu_, bench_case.choice);
  }

  void measure(const BenchCase& bench_case, const Kernel& kernel, double cold_request_ms) {
    const Workload workload(gpu_, bench_case.choice);
    const Request& request = workload.request();
    workload.verify(kernel);

    // The ceilings use x, from the boundary below it.
    const std::size_t bytes = workload.x(0).size();
    const auto x = [&](int call) {
      const std::byte* data = workload.x(call).data();
      return data - reinterpret_cast<std::uintptr_t>(data) % 16;
    };
    const DeviceMemory copy = gpu_.allocate(bytes);
    const std::vector<double> seconds = stopwatch_.time(
        {workload.call_of(kernel), [&](int call) { gpu_.copy(copy.get(), x(call), bytes); },
         [&](int call) { stopwatch_.read_kernel().launch(x(call), bytes); }},
        workload.method(timing_length));
    const auto moved = static_cast<double>(workload.bytes_moved());
    const double speed = moved / seconds[0] * 1e-9;
    const double copy_speed = 2 * static_cast<double>(bytes) / seconds[1] * 1e-9;
    const double read_speed = static_cast<double>(bytes) / seconds[2] * 1e-9;

    Json result = kernel_json(request, kernel);
    result.update(Json{{"variant", workload.variant()},
                       {"rows", *request.rows},
                       {"cold_request_ms", cold_request_ms},
                       {"microseconds", seconds[0] * 1e6},
                       {"gb_per_s", speed},
                       {"copy_gb_per_s", copy_speed},
                       {"read_gb_per_s", read_speed},
                       {"ceiling", workload.writes_matrix() ? "copy" : "read"},
                       {"share", speed / (workload.writes_matrix() ? copy_speed : read_speed)},
                       {"fits_l2", moved <= gpu_.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)}});
    if (bench_case.goal) result["goal"] = *bench_case.goal;
    print_line(result);
    results_.push_back(std::move(result));
  }

  Json report() const {
    return {{"gpu", gpu_.name()},
            {"driver", driver_version()},
            {"nvrtc", compiler_},
            {"median_cold_request_ms", median_cold_request()},
            {"results", results_}};
  }

  void summarize() const {
    const auto spills = [](const Json& result) { return result["spill_bytes"] > 0; };
    print(
        "\n{} checked and timed; {} short of a goal; {} with spills. A cold request took a "
        "median of {:.0f} ms.\n",
        results_.size(), std::ranges::count_if(results_, is_short),
        std::ranges::count_if(results_, spills), median_cold_request());
    for (const std::string ceiling : {"copy", "read"}) summarize_shares(ceiling);
  }

 private:
  void summarize_shares(const std::string& ceiling) const {
    std::vector<double> logarithms;
    for (const Json& result : results_) {
      if (result["ceiling"] == ceiling)
        logarithms.push_back(std::log(result["share"].get<double>()));
    }
    if (logarithms.size() < 2) return;
    const double sum = std::accumulate(logarithms.begin(), logarithms.end(), 0.0);
    print("Of {}: geometric mean {:.3f}, lowest {:.3f}.\n", ceiling,
          std::exp(sum / static_cast<double>(logarithms.size())),
          std::exp(std::ranges::min(logarithms)));
  }

  double median_cold_request() const {
    std::vector<double> times;
    times.reserve(results_.size());
    for (const Json& result : results_) times.push_back(result["cold_request_ms"]);
    return median(times);
  }

  static std::string driver_version() { return detail::cuda_version_text(Gpu::version()); }

  static bool is_short(const Json& result) { return result["share"] < result.value("goal", 0.0); }

  static void print_line(const Json& result) {
    const auto text = [&](const char* key) { return result[key].get<std::string>(); };
    const auto number = [&](const char* key) { return result[key].get<double>(); };
    print("{:28} {:5} {:8.0f} {:8.0f} {:7.0f} {:9.2f} {:6.0f} {:6.0f} {:6.0f}  {:.3f} of {}{}{}\n",
          text("op"), text("dtype"), number("rows"), number("cols"), number("cluster"),
          number("microseconds"), number("gb_per_s"), number("copy_gb_per_s"),
          number("read_gb_per_s"), number("share"), text("ceiling"),
          is_short(result) ? formatted(", short of {}", number("goal")) : "",
          variant_note(text("variant")));
    std::fflush(stdout);
  }

  Gpu gpu_;
  Stopwatch stopwatch_{gpu_};
  std::string compiler_;
  std::vector<Json> results_;
};

std::vector<BenchCase> cases_for(const KernelOptions& kernel, const std::string& suite) {
  if (kernel == KernelOptions{}) return bench_suite(suite.empty() ? "quick" : suite);
  if (!suite.empty()) detail::reject("bench takes a kernel or --suite, not both");
  std::vector<BenchCase> cases;
  for (const KernelChoice& choice : kernel.all()) {
    if (choice.request.rows == 0) detail::reject("bench needs at least one row");
    const Dimensions valid(choice);  // throws now, before any work is done
    cases.push_back({choice});
  }
  return cases;
}

}  // namespace

void bench(const KernelOptions& kernel, const std::string& suite, const std::string& json_file) {
  const std::vector<BenchCase> cases = cases_for(kernel, suite);
  Bench bench;
  // Each kernel compiles while the one before it is timed.
  std::future<ColdKernel> next = start_compiling(bench.request_of(cases.front()));
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const ColdKernel cold = next.get();
    const bool is_last = i + 1 == cases.size();
    if (!is_last) next = start_compiling(bench.request_of(cases[i + 1]));
    bench.measure(cases[i], cold.kernel, cold.time.count());
    save_report(json_file, bench.report(), is_last);
  }
  bench.summarize();
}

}  // namespace rowjit::tools
