// What the runtime asks of the driver, and how it copes with the answers.
#include "runtime/mock_driver.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "common/allocations.hpp"
#include "common/catch.hpp"
#include "rowjit/rowjit.hpp"

namespace rowjit::testing {
namespace {

// The mock never reads a tensor, so any distinct addresses will do.
View tensor(std::uintptr_t number, const Dims& shape, DType dtype = DType::f32) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return {reinterpret_cast<void*>(number << 40), dtype, shape};
}

struct Fixture {
  Fixture() {
    driver.compute_capability = 90;
    driver.largest_cluster = 16;
    driver.green_sms = 8;
    driver.parameter_count = 0;
    mock_current_context() = nullptr;
  }

  MockDriver& driver = mock_driver();
  std::vector<std::string> warnings;
  Runtime runtime{{.on_warning = [this](std::string_view text) { warnings.emplace_back(text); }}};
  View long_rows = tensor(1, {100, 262144});
  Stream stream = reinterpret_cast<Stream>(this);
};

// The driver is opened once in a process, so a test of another one runs in a fresh process.
bool passes_with(const char* variable, const char* value, const char* test) {
  const pid_t child = fork();
  if (child == 0) {
    setenv(variable, value, 1);
    execl("/proc/self/exe", "test", test, nullptr);
    _exit(1);
  }
  int status = 1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST_CASE("a driver that is too old is named beside NVRTC") {
  CHECK(passes_with("MOCK_DRIVER_VERSION", "12040", "with an old driver"));
}

TEST_CASE("a kernel is prepared on each GPU that runs it") {
  CHECK(passes_with("MOCK_DEVICE_COUNT", "2", "with two GPUs"));
}

TEST_CASE_METHOD(Fixture, "a Kernel's call finds the kernel of its special case") {
  const Kernel kernel = runtime.kernel({"js_divergence", 64, DType::f32});
  const auto kernels_after = [&](double beta) {
    kernel.launch({{"x", tensor(1, {5000, 64})},
                   {"other", tensor(2, {5000, 64})},
                   {"y", tensor(3, {5000})},
                   {"beta", beta}},
                  stream);
    return runtime.counters().hits + runtime.counters().misses;
  };
  CHECK(kernels_after(0.25) == 1);
  CHECK(kernels_after(0) == 2);
  CHECK(kernels_after(1) == 3);
  CHECK(kernels_after(0) == 3);
}

TEST_CASE_METHOD(Fixture, "a Kernel's companion takes only rows that are aligned as it needs") {
  const Kernel kernel = runtime.kernel(
      {"rms_norm_backward", 4099, DType::f32, {{"weight", "true"}, {"dweight", "true"}}, 8});
  const auto launches_with = [&](std::int64_t row_stride) {
    View x = tensor(1, {8, 4099});
    x.strides = {row_stride, 1};
    const int before = driver.launches;
    kernel.launch({{"x", x},
                   {"dy", tensor(2, {8, 4099})},
                   {"rstd", tensor(3, {8})},
                   {"weight", tensor(4, {4099})},
                   {"dx", tensor(5, {8, 4099})},
                   {"dweight", tensor(6, {4099})},
                   {"scratch", Scratch{tensor(7, {1}).data, 1 << 20}}},
                  stream);
    return driver.launches - before;
  };
  CHECK(launches_with(4099) == 1);
  CHECK(launches_with(4104) == 2);
}

TEST_CASE_METHOD(Fixture, "with two GPUs", "[.]") {
  for (const CUdevice device : {0, 1, 0, 1}) {
    driver.current_device = device;
    driver.largest_cluster = device == 0 ? 16 : 8;
    softmax(long_rows, long_rows, {.runtime = &runtime});
    CHECK(driver.config.gridDimX == 100 * driver.largest_cluster);
  }
}

TEST_CASE("with an old driver", "[.]") {
  const View x = tensor(1, {64});
  CHECK_THROWS_WITH(softmax(x, x), containing("CUDA 12.4") && containing(compiler_info().version));
}

TEST_CASE_METHOD(Fixture, "a launch goes on the stream of that call, in the stream's context") {
  for (Stream each : {stream, Stream{}, stream}) {
    softmax(long_rows, long_rows, {.stream = each, .runtime = &runtime});
    CHECK(driver.config.hStream == each);
    CHECK(driver.launch_context == (each ? mock_stream_context() : mock_primary_context()));
    CHECK(mock_current_context() == nullptr);
  }
  mock_current_context() = mock_stream_context();
  softmax(long_rows, long_rows, {.runtime = &runtime});
  CHECK(driver.launch_context == mock_stream_context());
  CHECK(driver.loads_in_strict_capture_mode == 0);
}

TEST_CASE_METHOD(Fixture, "sums over rows take scratch, and small kernels of their own") {
  const Dims shape{1000, 64};
  const View x = tensor(1, shape);
  NormBackwardOptions norm{
      .weight = tensor(4, {64}), .dweight = tensor(5, {64}), .dbias = tensor(6, {64})};
  CHECK_THROWS_WITH(rms_norm_backward(x, tensor(2, shape), tensor(3, {1000}), x, norm),
                    containing("needs 512000 bytes of scratch, but has 0"));
  norm.scratch = {tensor(7, {}).data, norm_backward_scratch_bytes(shape)};
  const CrossEntropyOptions loss{
      .average = true,
      .total = tensor(4, {}),
      .dx = x,
      .scratch = {norm.scratch.data, cross_entropy_scratch_bytes(shape)}};
  const auto calls = [&] {
    layer_norm_backward(x, tensor(2, shape), tensor(8, {1000}), tensor(3, {1000}), x, norm);
    cross_entropy(x, tensor(2, {1000}, DType::i64), tensor(3, {1000}), loss);
  };
  calls();
  const int launches = driver.launches;
  const long before = allocations;
  calls();
  const long after = allocations;
  CHECK(after == before);
  CHECK(driver.launches == launches + 2 + 3);
}

TEST_CASE_METHOD(Fixture, "a warm call allocates nothing and loads nothing") {
  const auto call = [&] {
    rms_norm(tensor(1, {3, 5, 4096}), tensor(2, {3, 5, 4096}),
             {.weight = tensor(3, {4096}), .stream = stream, .runtime = &runtime});
  };
  call();
  const long before = allocations;
  const int loads = driver.loads;
  call();
  const long after = allocations;
  CHECK(after == before);
  CHECK(driver.loads == loads);
}

TEST_CASE_METHOD(Fixture, "a call with a known layout runs on its own memory and numbers") {
  driver.parameter_count = 5;
  for (const std::uintptr_t first : {1, 4, 1}) {
    for (const std::int64_t ignored : {7, 8}) {
      cross_entropy(tensor(first, {2, 64}), tensor(first + 1, {2}, DType::i32),
                    tensor(first + 2, {2}), {.ignore_index = ignored});
      CHECK(driver.parameters[1] == tensor(first, {}).data);
      CHECK(driver.parameters[2] == tensor(first + 1, {}).data);
      CHECK(reinterpret_cast<std::intptr_t>(driver.parameters[3]) == ignored);
      CHECK(driver.parameters[4] == tensor(first + 2, {}).data);
    }
  }
}

TEST_CASE_METHOD(Fixture, "a call that differs a little from a good one is still checked") {
  const Kernel kernel = runtime.kernel({"softmax", 64, DType::f32});
  const View x = tensor(1, {2, 64});
  const View y = tensor(2, {2, 64});
  const auto moved = [](View view, int bytes) {
    view.data = static_cast<std::byte*>(view.data) + bytes;
    return view;
  };
  const auto is_refused = [&](const Argument& wrong, const char* message) {
    kernel.launch({{"x", x}, {"y", y}});
    for (int i = 0; i < 2; ++i)
      CHECK_THROWS_WITH(kernel.launch({{"x", x}, wrong}), containing(message));
  };
  is_refused({"y", moved(x, 16)}, "y overlaps x");
  is_refused({"y", moved(y, 2)}, "not a multiple of its element size");
  is_refused({"y", moved(y, 4)}, "these tensors are unaligned");
  is_refused({"y", View{nullptr, y.dtype, y.shape}}, "y is a null pointer");
  is_refused({"y", View{y.data, DType::f16, y.shape}}, "y is f16 in this call");
  is_refused({"y", View{y.data, y.dtype, {3, 64}}}, "y has shape (3, 64)");
  is_refused({"y", View{y.data, y.dtype, y.shape, {32, 1}}}, "make its rows overlap");
  is_refused({"y", ConstView(y)}, "must be a View");

  const auto total_with = [&](void* scratch) {
    cross_entropy(x, tensor(2, {2}, DType::i64), tensor(3, {2}),
                  {.total = tensor(4, {}), .scratch = {scratch, 64}});
  };
  total_with(tensor(5, {}).data);
  CHECK_THROWS_WITH(total_with(x.data), containing("scratch overlaps x"));
}

TEST_CASE_METHOD(Fixture, "more layouts than are remembered still run, and allocate nothing") {
  const auto blocks_for = [&](std::int64_t rows) {
    softmax(tensor(1, {rows, 262144}), tensor(2, {rows, 262144}), {.runtime = &runtime});
    return driver.config.gridDimX;
  };
  const unsigned blocks_per_row = blocks_for(100) / 100;
  const long before = allocations;
  int wrong = 0;
  for (int i = 0; i < 4000; ++i) {
    const unsigned rows = 100 + i % 2000;
    wrong += blocks_for(rows) != rows * blocks_per_row ? 1 : 0;
  }
  const long after = allocations;
  CHECK(wrong == 0);
  CHECK(after == before);
}

TEST_CASE_METHOD(Fixture, "a launch is dependent if its runtime says so") {
  const bool is_dependent = GENERATE(false, true);
  const Runtime chosen({.dependent_launch = is_dependent});
  const View x = tensor(1, {100, 64});
  driver.dependent_launches = 0;
  softmax(x, x, {.runtime = &chosen});
  chosen.run("softmax", {{"x", x}, {"y", x}});
  chosen.kernel({"softmax", 64}).launch({{"x", x}, {"y", x}});
  CHECK(driver.dependent_launches == (is_dependent ? 0b111 : 0));

  driver.dependent_launches = 0;
  softmax(x, x);
  CHECK(driver.dependent_launches == 0);
}

TEST_CASE_METHOD(Fixture, "the later launches of a call are always dependent") {
  const bool is_dependent = GENERATE(false, true);
  const Runtime chosen({.dependent_launch = is_dependent});
  const View x = tensor(1, {1000, 64});
  driver.dependent_launches = 0;
  cross_entropy(x, tensor(2, {1000}, DType::i64), tensor(3, {1000}),
                {.average = true,
                 .total = tensor(4, {}),
                 .dx = x,
                 .scratch = {tensor(5, {}).data, cross_entropy_scratch_bytes(x.shape)},
                 .runtime = &chosen});
  CHECK(driver.dependent_launches == (is_dependent ? 0b111 : 0b011));
}

TEST_CASE_METHOD(Fixture, "a requested kernel is the one that a call finds") {
  const Kernel kernel = runtime.kernel({"softmax", 50257, DType::bf16});
  const View x = tensor(1, {1000, 50257}, DType::bf16);
  const Request request = request_for("softmax", {{"x", x}, {"y", x}});
  CHECK(runtime.kernel(request).cubin().data() == kernel.cubin().data());
  kernel.launch({{"x", x}, {"y", x}});
  CHECK(driver.config.gridDimX == 1000U * kernel.plan().cluster);
}

TEST_CASE_METHOD(Fixture, "an empty batch launches nothing") {
  const int before = driver.launches;
  rms_norm(tensor(1, {3, 0, 2520}), tensor(2, {3, 0, 2520}));
  CHECK(driver.launches == before);
}

TEST_CASE_METHOD(Fixture, "a cluster of 16 asks for permission, once") {
  const int before = driver.large_cluster_permissions;
  for (int i = 0; i < 2; ++i) softmax(long_rows, long_rows, {.runtime = &runtime});
  CHECK(driver.config.gridDimX == 100 * 16);
  CHECK(driver.large_cluster_permissions == before + 1);
}

TEST_CASE_METHOD(Fixture, "where a cluster cannot be scheduled, a smaller plan runs") {
  driver.largest_cluster = GENERATE(8U, 1U);
  for (int i = 0; i < 2; ++i) softmax(long_rows, long_rows, {.runtime = &runtime});
  CHECK(driver.config.gridDimX == 100 * driver.largest_cluster);
  CHECK(warnings.size() == (driver.largest_cluster == 8 ? 1 : 4));
  CHECK_THAT(warnings.at(0), containing("cannot schedule a cluster of 16; trying 8"));

  const Kernel pinned = runtime.kernel({.op = "softmax", .cols = 262144, .plan = {.cluster = 16}});
  CHECK_THROWS_WITH(pinned.launch({{"x", long_rows}, {"y", long_rows}}),
                    containing("which is pinned"));
}

// Runs calls on the whole GPU or in its green context, which it reaches in either way.
struct TwoContexts : Fixture {
  Stream enter(bool is_green, bool is_by_stream) const {
    mock_current_context() =
        is_green && !is_by_stream ? mock_green_context() : mock_primary_context();
    if (!is_by_stream) return nullptr;
    return is_green ? mock_green_stream() : stream;
  }

  unsigned cluster_on(Stream on) {
    softmax(long_rows, long_rows, {.stream = on, .runtime = &runtime});
    return driver.config.gridDimX / 100;
  }
};

TEST_CASE_METHOD(TwoContexts, "each context runs the largest cluster that it has room for") {
  const bool is_green_first = GENERATE(true, false);
  const bool is_by_stream = GENERATE(true, false);
  driver.green_sms = GENERATE(8U, 1U);
  for (const bool is_green : {is_green_first, !is_green_first, is_green_first, !is_green_first}) {
    CHECK(cluster_on(enter(is_green, is_by_stream)) == (is_green ? driver.green_sms : 16));
    CHECK((driver.launch_context == mock_green_context()) == is_green);
  }
  CHECK(warnings.size() == (driver.green_sms == 8 ? 1 : 4));
  CHECK_THAT(warnings.at(0), containing("a context with " + std::to_string(driver.green_sms)));
}

TEST_CASE_METHOD(TwoContexts, "a context that gets the handle of a destroyed one chooses anew") {
  const bool is_by_stream = GENERATE(true, false);
  for (const unsigned sms : {8, 16, 4}) {
    driver.green_sms = sms;
    ++driver.green_id;
    CHECK(cluster_on(enter(true, is_by_stream)) == sms);
  }
}

TEST_CASE_METHOD(TwoContexts, "blocks that sum columns are as many as their context holds") {
  const bool is_green_first = GENERATE(true, false);
  const bool is_by_stream = GENERATE(true, false);
  const Dims shape{100000, 4096};
  const View x = tensor(1, shape);
  for (const bool is_green : {is_green_first, !is_green_first, is_green_first}) {
    rms_norm_backward(x, tensor(2, shape), tensor(3, {100000}), x,
                      {.weight = tensor(4, {4096}),
                       .dweight = tensor(5, {4096}),
                       .scratch = {tensor(6, {}).data, norm_backward_scratch_bytes(shape)},
                       .stream = enter(is_green, is_by_stream),
                       .runtime = &runtime});
    CHECK(driver.blocks_before == 2 * (is_green ? driver.green_sms : mock_sms));
  }
}

TEST_CASE_METHOD(TwoContexts, "a warm call asks for its context only if that matters") {
  const View short_rows = tensor(1, {100, 64});
  const auto queries_for = [&](const View& x) {
    softmax(x, x, {.stream = stream, .runtime = &runtime});
    const int queries = driver.context_queries;
    const long before = allocations;
    softmax(x, x, {.stream = stream, .runtime = &runtime});
    const long after = allocations;
    CHECK(after == before);
    return driver.context_queries - queries;
  };
  CHECK(queries_for(short_rows) == 0);
  CHECK(queries_for(long_rows) == 2);
}

TEST_CASE_METHOD(Fixture, "a GPU runs the kernel for its own architecture, and no other compiles") {
  const auto [capability, arch] = GENERATE(table<int, std::string>({{80, "sm_80"},
                                                                    {86, "sm_86"},
                                                                    {87, "sm_87"},
                                                                    {89, "sm_89"},
                                                                    {103, "sm_100"},
                                                                    {110, "sm_110"},
                                                                    {121, "sm_120"}}));
  driver.compute_capability = capability;
  driver.dependent_launches = 0;
  const Runtime fresh({.use_disk_cache = false, .dependent_launch = true});
  const View x = tensor(1, {100, 131072}, DType::bf16);
  softmax(x, x, {.runtime = &fresh});
  CHECK(driver.dependent_launches == (capability >= 90 ? 1 : 0));

  const auto compiles = fresh.counters().compiles;
  mock_current_context() = mock_primary_context();
  const Kernel kernel = fresh.kernel({"softmax", 131072, DType::bf16});
  CHECK(kernel.arch() == arch);
  CHECK(fresh.counters().compiles == compiles);
  CHECK(driver.config.gridDimX == 100U * kernel.plan().cluster);
  CHECK((kernel.plan().cluster > 1) == (capability >= 90));
}

TEST_CASE_METHOD(Fixture, "a kernel that was compiled with no context still suits the GPU") {
  driver.compute_capability = 80;
  const Kernel kernel = runtime.kernel({"softmax", 262144});
  CHECK(kernel.arch() == "sm_90a");
  kernel.launch({{"x", long_rows}, {"y", long_rows}});
  CHECK(driver.config.gridDimX == 100);
}

TEST_CASE_METHOD(Fixture, "a GPU that cannot run a kernel is named") {
  const View x = tensor(1, {100, 64});
  const auto launch_for = [&](const char* arch) {
    runtime.kernel({.op = "softmax", .cols = 64, .arch = arch}).launch({{"x", x}, {"y", x}});
  };
  driver.compute_capability = 75;
  CHECK_THROWS_WITH(launch_for(""),
                    containing("capability 7.5, and cannot run kernels for sm_80, "));
  driver.compute_capability = 86;
  CHECK_THROWS_WITH(launch_for("sm_90a"), containing("8.6, and cannot run kernels for sm_90a"));
  CHECK_THROWS_WITH(launch_for("sm_89"), containing("8.6, and cannot run kernels for sm_89"));
  CHECK_NOTHROW(launch_for("sm_80"));

  driver.compute_capability = 87;
  CHECK_THROWS_WITH(launch_for("sm_86"), containing("for sm_86; name sm_87"));
  driver.compute_capability = 101;
  CHECK_THROWS_WITH(launch_for(""), containing(mock_gpu_name) && containing("Thor needs CUDA 13"));
}

TEST_CASE_METHOD(Fixture,
                 "an invariant runtime has one kernel for all batches, and one for odd places") {
  const std::int64_t cols = GENERATE(4096, 4100);
  const Runtime invariant({.use_disk_cache = false, .batch_invariant = true});
  for (const int offset : {0, 2}) {
    for (const std::int64_t rows : {1, 255, 100000}) {
      View x = tensor(1, {rows, cols}, DType::bf16);
      x.data = static_cast<std::byte*>(x.data) + offset;
      softmax(x, x, {.runtime = &invariant});
    }
    CHECK(invariant.counters().compiles == (offset == 0 || cols % 8 != 0 ? 1 : 2));
  }
}

}  // namespace
}  // namespace rowjit::testing
