// After Runtime::warm_up, a first call only launches.
#include <fstream>
#include <mutex>

#include "common/catch.hpp"
#include "common/temp_dir.hpp"
#include "rowjit/rowjit.hpp"
#include "runtime/mock_driver.hpp"
#include "support/files.hpp"

namespace rowjit::testing {
namespace {

namespace fs = std::filesystem;

// The mock never reads a tensor, so any distinct addresses will do.
View tensor(std::uintptr_t number, const Dims& shape, std::uintptr_t offset = 0) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>((number << 40) + offset * sizeof(float)), DType::f32, shape};
}

struct Server {
  Server() {
    driver.compute_capability = 90;
    driver.largest_cluster = 16;
    driver.green_sms = 8;
    driver.parameter_count = 0;
    mock_current_context() = mock_stream_context();
  }
  ~Server() { mock_current_context() = nullptr; }

  Runtime start(RuntimeOptions options = {}) {
    const auto keep_in = [this](std::vector<std::string>& lines) {
      return [this, &lines](std::string_view line) {
        const std::lock_guard lock(mutex);
        lines.emplace_back(line);
      };
    };
    options.cache_dir = cache;
    options.on_warning = keep_in(warnings);
    options.on_log = keep_in(log);
    return Runtime(options);
  }

  const fs::path& manifest_of(const std::string& entries) const {
    detail::write_file(manifest, "{\"kernels\": [" + entries + "]}");
    return manifest;
  }

  // Every file of the cache is spoilt first, so that reading one would cost a warning.
  void check_only_launches(const std::function<void()>& calls) {
    for (const auto& file : fs::recursive_directory_iterator(cache)) {
      if (file.is_regular_file()) std::ofstream(file.path()) << "spoilt";
    }
    log.clear();
    warnings.clear();
    const int launches = driver.launches;
    const int loads = driver.loads + driver.function_loads;
    calls();
    CHECK(driver.launches > launches);
    CHECK(driver.loads + driver.function_loads == loads);
    CAPTURE(log, warnings);
    CHECK(log.empty());
    CHECK(warnings.empty());
  }

  void sum_everywhere(const Runtime& runtime, std::int64_t cols) const {
    for (const std::int64_t rows : {1, 100000}) {
      for (const std::uintptr_t offset : {0, 1}) {
        sum(tensor(1, {rows, cols}, offset), tensor(2, {rows}), {.runtime = &runtime});
      }
    }
  }

  MockDriver& driver = mock_driver();
  TempDir dir;
  fs::path cache = dir.path() / "cache";
  fs::path manifest = dir.path() / "kernels.json";
  std::mutex mutex;
  std::vector<std::string> warnings;
  std::vector<std::string> log;
};

TEST_CASE_METHOD(Server, "a warm runtime serves any row count, alignment and stream", "[warm_up]") {
  const Runtime runtime = start({.dependent_launch = true});
  const int launches = driver.launches;
  runtime.warm_up(manifest_of(R"({"op": "softmax", "cols": 64, "dtype": "f32"})"));
  CHECK(driver.launches == launches);
  check_only_launches([&] {
    for (const std::int64_t rows : {1, 100000}) {
      for (const auto& [x_offset, y_offset] : {std::pair{0, 0}, {1, 1}, {1, 0}}) {
        for (Stream stream : {Stream{}, reinterpret_cast<Stream>(this)}) {
          softmax(tensor(1, {rows, 64}, x_offset), tensor(2, {rows, 64}, y_offset),
                  {.stream = stream, .runtime = &runtime});
          CHECK(driver.dependent_launches % 2 == 1);
        }
      }
    }
  });
  CHECK(driver.loads_in_strict_capture_mode == 0);
}

TEST_CASE_METHOD(Server, "warming up covers special cases, sums and formulas", "[warm_up]") {
  const std::string scaled = "in x[rows, cols]\nout y = x / max(x)";
  detail::write_file(dir.path() / "scaled.row", scaled);
  const Runtime runtime = start();
  runtime.warm_up(manifest_of(R"json(
    {"op": "js_divergence", "cols": 8, "dtype": "f32", "rows": 2, "alignment": "aligned"},
    {"op": "scaled.row", "backward": true, "cols": 8, "dtype": "f32", "rows": 2,
     "alignment": "aligned"},
    {"formula": "in x[rows, cols]\nout y = sum_rows(x)", "name": "columns", "cols": 8,
     "dtype": "f32", "rows": 2, "alignment": "aligned"})json"));
  check_only_launches([&] {
    const View x = tensor(1, {2, 8});
    const View other = tensor(2, {2, 8});
    for (const float beta : {0.5F, 0.0F, 1.0F}) {
      js_divergence(x, other, tensor(3, {2}), {.beta = beta, .runtime = &runtime});
    }
    runtime.run(Formula(scaled, "scaled").backward_op(),
                {{"x", x}, {"dy", other}, {"dx", tensor(3, {2, 8})}});
    const int launches = driver.launches;
    runtime.run(Formula("in x[rows, cols]\nout y = sum_rows(x)", "columns").op(),
                {{"x", tensor(1, {200, 8})},
                 {"y", tensor(3, {8})},
                 {"scratch", Scratch{other.data, 1 << 20}}});
    CHECK(driver.launches == launches + 2);
  });
}

TEST_CASE_METHOD(Server, "a tuned plan is warm for calls and for requests", "[warm_up]") {
  driver.compute_capability = GENERATE(90, 80);
  Request request{.op = "sum", .cols = 4096, .rows = 1};
  Request tuned = request;
  tuned.plan = {.threads_per_row = 96, .rows_per_block = 1};
  store_tuned_plan(cache, mock_gpu_name, tuned);
  const Runtime runtime = start();
  runtime.warm_up(manifest_of(
      R"({"op": "sum", "cols": 4096, "dtype": "f32", "rows": 1, "alignment": "aligned"})"));
  check_only_launches([&] {
    const std::vector<Argument> arguments{{"x", tensor(1, {2, 4096})}, {"y", tensor(2, {2})}};
    runtime.run("sum", arguments);
    CHECK(driver.config.blockDimX == 96);
    for (const std::string& arch : {std::string(), std::to_string(driver.compute_capability)}) {
      request.arch = arch;
      runtime.kernel(request).launch(arguments);
      CHECK(driver.config.blockDimX == 96);
    }
  });
}

TEST_CASE_METHOD(Server, "an invariant runtime warms its own kernels, and no others", "[warm_up]") {
  const Runtime runtime = start({.batch_invariant = true});
  runtime.warm_up(manifest_of(R"({"op": "sum", "cols": 4096, "dtype": "f32"})"));
  CHECK(runtime.counters().compiles == 2);
  check_only_launches([&] { sum_everywhere(runtime, 4096); });
}

TEST_CASE_METHOD(Server, "a small context is warmed with the cluster that it has room for",
                 "[warm_up]") {
  mock_current_context() = mock_green_context();
  const Runtime runtime = start();
  runtime.warm_up(manifest_of(
      R"({"op": "softmax", "cols": 262144, "dtype": "f32", "rows": 100, "alignment": "aligned"})"));
  CHECK(driver.function_context == mock_green_context());
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], containing("cannot schedule a cluster of 16; trying 8"));
  check_only_launches([&] {
    const View x = tensor(1, {100, 262144});
    softmax(x, x, {.runtime = &runtime});
    CHECK(driver.config.gridDimX == 100 * 8);
  });
}

TEST_CASE_METHOD(Server, "a thread with no context warms the primary one", "[warm_up]") {
  mock_current_context() = nullptr;
  const Runtime runtime = start();
  runtime.warm_up(manifest_of(R"({"op": "sum", "cols": 4, "dtype": "f32"})"));
  CHECK(driver.function_context == mock_primary_context());
  CHECK(mock_current_context() == nullptr);
  check_only_launches([&] { sum_everywhere(runtime, 4); });
}

TEST_CASE_METHOD(Server, "entries for other GPUs count only if none is for this one", "[warm_up]") {
  const auto [capability, lengths] =
      GENERATE(table<int, std::vector<int>>({{90, {4, 12}}, {80, {8, 12}}, {89, {4, 8, 12}}}));
  driver.compute_capability = capability;
  const Runtime runtime = start();
  runtime.warm_up(manifest_of(R"(
    {"op": "sum", "cols": 4, "dtype": "f32", "rows": 1, "alignment": "aligned", "arch": "sm_90"},
    {"op": "sum", "cols": 8, "dtype": "f32", "rows": 1, "alignment": "aligned", "arch": [80, 86]},
    {"op": "sum", "cols": 12, "dtype": "f32", "rows": 1, "alignment": "aligned"})"));
  CHECK(runtime.counters().compiles == lengths.size());
  check_only_launches([&, &lengths = lengths] {
    for (const int cols : lengths) sum(tensor(1, {1, cols}), tensor(2, {1}), {.runtime = &runtime});
  });
}

TEST_CASE_METHOD(Server, "an error in warming up names the manifest and the entry", "[warm_up]") {
  const std::string good = R"({"op": "sum", "cols": 4, "dtype": "f32", "alignment": "aligned"})";
  const auto fails = [&](const Runtime& runtime, const std::string& entry, ErrorKind kind,
                         const std::string& cause) {
    try {
      runtime.warm_up(manifest_of(good + "," + entry));
      FAIL("it did not throw");
    } catch (const Error& error) {
      CHECK(error.kind() == kind);
      CHECK_THAT(error.what(),
                 containing(manifest.string() + ": kernels[1]: ") && containing(cause));
    }
  };
  const Runtime runtime = start();
  CHECK_THROWS_WITH(runtime.warm_up(manifest), containing(manifest.string()));
  fails(runtime, R"({"op": "sofmax", "cols": 4, "dtype": "f32"})", ErrorKind::invalid_argument,
        "did you mean 'softmax'?");
  CHECK(runtime.counters().misses == 0);

  const std::string pinned =
      R"({"op": "sum", "cols": 4096, "dtype": "f32", "rows": 1, "alignment": "aligned",
          "cluster": 4})";
  driver.largest_cluster = 2;
  fails(runtime, pinned, ErrorKind::unavailable, "which is pinned");
  fails(start({.cache_only = true}), R"({"op": "max", "cols": 4, "dtype": "f32"})",
        ErrorKind::unavailable, "cache-only mode forbids compiling");
  driver.compute_capability = 80;
  fails(runtime, pinned, ErrorKind::invalid_argument, "cluster");
}

}  // namespace
}  // namespace rowjit::testing
