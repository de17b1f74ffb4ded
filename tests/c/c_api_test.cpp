// The C interface, with the interpreter and the mock driver.
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <new>
#include <thread>

#include "common/allocations.hpp"
#include "common/catch.hpp"
#include "common/temp_dir.hpp"
#include "rowjit/rowjit.h"
#include "rowjit/rowjit.hpp"
#include "runtime/mock_driver.hpp"

namespace rowjit::testing {
namespace {

namespace fs = std::filesystem;

using Call = std::vector<rowjit_argument>;
using Settings = std::vector<rowjit_setting>;
using RuntimeHandle = std::unique_ptr<rowjit_runtime, decltype(&rowjit_runtime_destroy)>;
using KernelHandle = std::unique_ptr<rowjit_kernel, decltype(&rowjit_kernel_destroy)>;

constexpr std::int64_t shape[]{2, 4};

rowjit_argument argument(const char* name, std::int32_t kind) {
  rowjit_argument made{};
  made.name = name;
  made.kind = kind;
  return made;
}

rowjit_argument tensor(const char* name, void* data, std::span<const std::int64_t> sizes = shape,
                       std::int32_t dtype = ROWJIT_F32) {
  return {name, ROWJIT_TENSOR, dtype, data, sizes.size(), sizes.data(), nullptr, 0, 0, 0};
}

std::string message_if(rowjit_status expected, rowjit_status status) {
  return status == expected ? rowjit_last_error() : "status " + std::to_string(status);
}

std::string refusal(rowjit_status status) {
  return message_if(ROWJIT_ERROR_INVALID_ARGUMENT, status);
}

void require_ok(rowjit_status status) {
  INFO(rowjit_last_error());
  REQUIRE(status == ROWJIT_OK);
}

rowjit_status interpret(const char* op, const Call& call) {
  return rowjit_interpret(op, call.data(), call.size());
}

RuntimeHandle runtime_with(const Settings& options) {
  rowjit_runtime* runtime = nullptr;
  require_ok(rowjit_runtime_create(options.data(), options.size(), &runtime));
  return {runtime, rowjit_runtime_destroy};
}

KernelHandle kernel_for(const rowjit_runtime* runtime, const Settings& request) {
  rowjit_kernel* kernel = nullptr;
  require_ok(rowjit_kernel_create(runtime, request.data(), request.size(), &kernel));
  return {kernel, rowjit_kernel_destroy};
}

std::string source_of(const KernelHandle& kernel) {
  const char* source = nullptr;
  require_ok(rowjit_kernel_source(kernel.get(), &source));
  return source;
}

double counter(const RuntimeHandle& runtime, const char* name) {
  double value = -1;
  require_ok(rowjit_runtime_counter(runtime.get(), name, &value));
  return value;
}

struct Fixture {
  alignas(16) float x[8]{0, 0, 0, 0, 1, 4, 2, 3};
  alignas(16) float y[8]{};
  Call call{tensor("x", x), tensor("y", y)};
  Settings request{{"op", "softmax"}, {"cols", "4"}, {"dtype", "f32"}};
  MockDriver& driver = mock_driver();
};

TEST_CASE("the numbers and the layout that bindings copy stay as they are") {
  CHECK(std::vector<int>{ROWJIT_OK, ROWJIT_ERROR_INVALID_ARGUMENT, ROWJIT_ERROR_UNAVAILABLE,
                         ROWJIT_ERROR_COMPILATION, ROWJIT_ERROR_DRIVER, ROWJIT_ERROR_IO,
                         ROWJIT_ERROR_OUT_OF_MEMORY,
                         ROWJIT_ERROR_INTERNAL} == std::vector{0, 1, 2, 3, 4, 5, 6, 7});
  CHECK(std::vector<int>{ROWJIT_TENSOR, ROWJIT_REAL, ROWJIT_INTEGER, ROWJIT_SCRATCH} ==
        std::vector{1, 2, 3, 4});
  CHECK(std::vector<int>{ROWJIT_F32, ROWJIT_F16, ROWJIT_BF16, ROWJIT_I32, ROWJIT_I64, ROWJIT_E4M3,
                         ROWJIT_E5M2, ROWJIT_I8, ROWJIT_BOOL,
                         ROWJIT_U8} == std::vector{1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
  using A = rowjit_argument;
  CHECK(std::vector{offsetof(A, kind), offsetof(A, dtype), offsetof(A, data), offsetof(A, rank),
                    offsetof(A, shape), offsetof(A, strides), offsetof(A, real),
                    offsetof(A, integer), offsetof(A, bytes),
                    sizeof(A)} == std::vector<std::size_t>{8, 12, 16, 24, 32, 40, 48, 56, 64, 72});
  CHECK(rowjit_version() == version());
}

TEST_CASE_METHOD(Fixture, "the interpreter takes strides, reals and integers") {
  const std::int64_t halves[]{2, 2};
  const std::int64_t strides[]{4, 1};
  call = {tensor("x", x, halves), tensor("y", y, halves), argument("scale", ROWJIT_REAL)};
  call[0].strides = strides;
  call[2].real = 0.5;
  require_ok(interpret("softmax", call));
  CHECK_THAT(y[2], near(1 / (1 + std::exp(1.5)), 1e-6));

  std::int64_t indices[4]{};
  call = {tensor("x", x), tensor("values", y, halves),
          tensor("indices", indices, halves, ROWJIT_I64), argument("k", ROWJIT_INTEGER)};
  call[3].integer = 2;
  require_ok(interpret("topk", call));
  CHECK(std::vector(indices + 2, indices + 4) == std::vector<std::int64_t>{1, 3});
}

TEST_CASE_METHOD(Fixture, "a faulty argument is named") {
  const auto refusal_with = [&](auto member, auto value) {
    Call changed = call;
    changed[1].*member = value;
    return refusal(interpret("softmax", changed));
  };
  using A = rowjit_argument;
  for (const int number : {0, -1, 11, 257}) {
    const std::string text = std::to_string(number);
    CHECK_THAT(refusal_with(&A::kind, number), containing("y has kind " + text));
    CHECK_THAT(refusal_with(&A::dtype, number), containing("y has dtype " + text));
  }
  CHECK(refusal_with(&A::rank, 9) == "y has rank 9; the limit is 8");
  CHECK(refusal_with(&A::shape, nullptr) == "y has rank 2, but its shape is a null pointer");
  CHECK(refusal_with(&A::name, nullptr) == "the name of argument 1 is a null pointer");
  CHECK(refusal_with(&A::data, nullptr) == "softmax: y is a null pointer");
  CHECK_THAT(refusal_with(&A::name, "scael"), containing("did you mean 'scale'?"));
  CHECK(refusal(interpret("softmax", Call(66, call[0]))) ==
        "a call has 66 arguments; the limit is 65");
  CHECK(refusal(interpret("softmax", Call(33, call[0]))) == "softmax: x is given twice");
  CHECK(refusal(rowjit_interpret("softmax", nullptr, 0)) == "softmax: x is missing");
}

TEST_CASE_METHOD(Fixture, "a null pointer is named") {
  const auto null = [](const std::string& what) { return what + " is a null pointer"; };
  rowjit_runtime* runtime = nullptr;
  rowjit_kernel* kernel = nullptr;
  const char* text = nullptr;
  double value = 0;
  std::size_t bytes = 0;
  CHECK(refusal(rowjit_runtime_create(nullptr, 1, &runtime)) == null("options"));
  CHECK(refusal(rowjit_runtime_create(nullptr, 0, nullptr)) == null("runtime"));
  CHECK(refusal(rowjit_runtime_counter(nullptr, nullptr, &value)) == null("name"));
  CHECK(refusal(rowjit_runtime_counter(nullptr, "hits", nullptr)) == null("value"));
  CHECK(refusal(rowjit_run(nullptr, nullptr, call.data(), 2, nullptr)) == null("op"));
  CHECK(refusal(rowjit_run(nullptr, "softmax", nullptr, 2, nullptr)) == null("arguments"));
  CHECK(refusal(rowjit_scratch_bytes(nullptr, call.data(), 2, &bytes)) == null("op"));
  CHECK(refusal(rowjit_scratch_bytes("softmax", call.data(), 2, nullptr)) == null("bytes"));
  CHECK(refusal(rowjit_interpret(nullptr, call.data(), 2)) == null("op"));
  CHECK(refusal(rowjit_kernel_create(nullptr, nullptr, 3, &kernel)) == null("request"));
  CHECK(refusal(rowjit_kernel_create(nullptr, request.data(), 3, nullptr)) == null("kernel"));
  CHECK(refusal(rowjit_kernel_source(nullptr, &text)) == null("kernel"));
  CHECK(refusal(rowjit_kernel_source(kernel_for(nullptr, request).get(), nullptr)) ==
        null("source"));
  CHECK(refusal(rowjit_kernel_launch(nullptr, call.data(), 2, nullptr)) == null("kernel"));
  CHECK(refusal(rowjit_formula_register(nullptr, nullptr, &text, nullptr)) == null("text"));
  CHECK(refusal(rowjit_formula_register("", nullptr, nullptr, nullptr)) == null("op"));
  CHECK(refusal(rowjit_warm_up(nullptr, nullptr)) == null("manifest"));
  rowjit_runtime_destroy(nullptr);
  rowjit_kernel_destroy(nullptr);
}

TEST_CASE_METHOD(Fixture, "a faulty setting is named, and leaves a null handle") {
  const auto option_refusal = [&](const Settings& options) {
    auto* runtime = reinterpret_cast<rowjit_runtime*>(this);
    const rowjit_status status = rowjit_runtime_create(options.data(), options.size(), &runtime);
    CHECK(runtime == nullptr);
    return refusal(status);
  };
  CHECK(option_refusal({{"cache_dri", "a"}}) ==
        "unknown runtime option 'cache_dri'; did you mean 'cache_dir'?");
  CHECK(option_refusal({{nullptr, "1"}}) == "the name of setting 0 is a null pointer");
  CHECK(option_refusal({{"cache_dir", nullptr}}) == "the value of 'cache_dir' is a null pointer");
  CHECK(option_refusal({{"cache_only", "1"}, {"cache_only", "0"}}) ==
        "'cache_only' is given twice");
  CHECK_THAT(option_refusal({{"cache_only", "maybe"}}), containing("cache_only must be"));
  CHECK_THAT(option_refusal({{"max_cache_bytes", "-1"}}), containing("max_cache_bytes must be"));

  const auto field_refusal = [&](rowjit_setting extra, std::size_t skipped = 0) {
    Settings fields(request.begin() + skipped, request.end());
    fields.push_back(extra);
    auto* kernel = reinterpret_cast<rowjit_kernel*>(this);
    const rowjit_status status =
        rowjit_kernel_create(nullptr, fields.data(), fields.size(), &kernel);
    CHECK(kernel == nullptr);
    return refusal(status);
  };
  CHECK_THAT(field_refusal({"plan.clusters", "2"}), containing("did you mean 'plan.cluster'?"));
  CHECK_THAT(field_refusal({"plan.cluster", "4294967298"}), containing("within 32 bits"));
  CHECK_THAT(field_refusal({"rows", "3 "}), containing("rows must be a whole number"));
  CHECK_THAT(field_refusal({"alignment", "alined"}), containing("did you mean 'aligned'?"));
  CHECK_THAT(field_refusal({"options.maks", "true"}), containing("did you mean 'mask'?"));
  CHECK_THAT(field_refusal({"arch", "sm_1"}), containing("sm_1"));
  CHECK(field_refusal({"op", "softmax"}, 2) == "a request needs cols");

  double value = 0;
  CHECK_THAT(refusal(rowjit_runtime_counter(nullptr, "hit", &value)), containing("'hits'"));
}

TEST_CASE("a request's fields choose the kernel that they do in C++") {
  const KernelHandle kernel = kernel_for(nullptr, {{"op", "rms_norm"},
                                                   {"cols", "8192"},
                                                   {"dtype", "bf16"},
                                                   {"rows", "3"},
                                                   {"alignment", "shifted"},
                                                   {"arch", "sm_90a"},
                                                   {"options.weight", "f32"},
                                                   {"plan.storage", "streamed"},
                                                   {"plan.cluster", "2"}});
  CHECK(source_of(kernel) ==
        rowjit::source_of({.op = "rms_norm",
                           .cols = 8192,
                           .dtype = DType::bf16,
                           .options = {{"weight", "f32"}},
                           .rows = 3,
                           .alignment = Alignment::shifted,
                           .plan = {.storage = Storage::streamed, .cluster = 2}}));
}

TEST_CASE_METHOD(Fixture, "batch_invariant is an option and a field") {
  request = {{"op", "sum"}, {"cols", "8192"}, {"dtype", "f32"}, {"rows", "1"}};
  Request same{.op = "sum", .cols = 8192, .rows = 1};
  const std::string usual = rowjit::source_of(same);
  same.batch_invariant = true;
  REQUIRE(rowjit::source_of(same) != usual);
  CHECK(source_of(kernel_for(runtime_with({{"batch_invariant", "1"}}).get(), request)) ==
        rowjit::source_of(same));
  request.push_back({"batch_invariant", "true"});
  CHECK(source_of(kernel_for(nullptr, request)) == rowjit::source_of(same));
}

TEST_CASE_METHOD(Fixture, "options say where kernels are kept and found") {
  const TempDir dir;
  const fs::path cache = dir.path() / "cache";
  const fs::path other = dir.path() / "other";
  const fs::path manifest = dir.path() / "kernels.json";
  const auto first = runtime_with({{"cache_dir", cache.c_str()}, {"record_to", manifest.c_str()}});
  kernel_for(first.get(), request);
  CHECK(counter(first, "misses") == 1);
  CHECK(counter(first, "compiles") == 1);
  CHECK(counter(first, "compile_seconds") > 0);
  CHECK(counter(first, "hits") == 0);
  CHECK(fs::exists(manifest));

  fs::permissions(cache, fs::perms::all);
  const auto reader = runtime_with({{"cache_dir", other.c_str()},
                                    {"read_only_dirs", cache.c_str()},
                                    {"trust_shared_cache", "1"},
                                    {"cache_only", "1"}});
  kernel_for(reader.get(), request);
  CHECK(counter(reader, "hits") == 1);
  request[1].value = "8";
  rowjit_kernel* absent = nullptr;
  CHECK_THAT(message_if(ROWJIT_ERROR_UNAVAILABLE,
                        rowjit_kernel_create(reader.get(), request.data(), 3, &absent)),
             containing("cache-only"));
  CHECK(counter(reader, "misses") == 1);
  CHECK(counter(reader, "compiles") == 0);

  const fs::path lines = dir.path() / "lines";
  const auto in_memory = runtime_with(
      {{"cache_dir", other.c_str()}, {"use_disk_cache", "no"}, {"line_info_dir", lines.c_str()}});
  kernel_for(in_memory.get(), request);
  CHECK_FALSE(fs::exists(other));
  CHECK_FALSE(fs::is_empty(lines));
}

TEST_CASE_METHOD(Fixture, "callbacks hear the warnings and the log, and either may be null") {
  struct Heard {
    std::string warnings;
    std::string log;
  } heard;
  const rowjit_callback on_warning = [](const char* message, void* user_data) {
    static_cast<Heard*>(user_data)->warnings += message;
  };
  const rowjit_callback on_log = [](const char* message, void* user_data) {
    static_cast<Heard*>(user_data)->log += message;
  };
  const bool wants_log = GENERATE(true, false);
  const TempDir dir;
  const fs::path missing = dir.path() / "missing";
  const Settings options{{"cache_dir", dir.path().c_str()}, {"read_only_dirs", missing.c_str()}};
  rowjit_runtime* runtime = nullptr;
  require_ok(rowjit_runtime_create_with_callbacks(options.data(), options.size(), on_warning,
                                                  wants_log ? on_log : nullptr, &heard, &runtime));
  const KernelHandle kernel = kernel_for(runtime, request);
  rowjit_runtime_destroy(runtime);
  require_ok(rowjit_kernel_launch(kernel.get(), call.data(), 2, this));
  CHECK(heard.warnings ==
        "not using the cache folder " + missing.string() + ": No such file or directory");
  CHECK(heard.log.starts_with("compiled softmax of 4 columns") == wants_log);
  CHECK((heard.log.find("GPU 0 runs softmax") != std::string::npos) == wants_log);
}

TEST_CASE_METHOD(Fixture, "a manifest is warmed up, or named") {
  const TempDir dir;
  const fs::path manifest = dir.path() / "kernels.json";
  const RuntimeHandle runtime = runtime_with({{"use_disk_cache", "0"}});
  const auto warm_up = [&] { return rowjit_warm_up(runtime.get(), manifest.c_str()); };
  CHECK_THAT(message_if(ROWJIT_ERROR_IO, warm_up()), containing(manifest.string()));
  std::ofstream(manifest) << R"([{"op": "softmax", "cols": 4}])";
  CHECK(refusal(warm_up()) == manifest.string() + ": [0]: the key 'dtype' is missing");

  std::ofstream(manifest) << R"({"op": "softmax", "cols": 4, "dtype": "f32"})";
  require_ok(warm_up());
  const double compiles = counter(runtime, "compiles");
  const int loads = driver.function_loads;
  require_ok(rowjit_run(runtime.get(), "softmax", call.data(), 2, this));
  CHECK(counter(runtime, "compiles") == compiles);
  CHECK(driver.function_loads == loads);
}

TEST_CASE_METHOD(Fixture, "a run reaches the driver, and a warm one allocates nothing") {
  RuntimeHandle runtime = runtime_with({{"dependent_launch", "on"}});
  const KernelHandle kernel = kernel_for(runtime.get(), request);
  require_ok(rowjit_run(runtime.get(), "softmax", call.data(), 2, this));
  CHECK(static_cast<void*>(driver.config.hStream) == this);
  CHECK(driver.dependent_launches % 2 == 1);
  require_ok(rowjit_kernel_launch(kernel.get(), call.data(), 2, this));

  const int launches = driver.launches;
  const long before = allocations;
  rowjit_run(runtime.get(), "softmax", call.data(), 2, this);
  rowjit_kernel_launch(kernel.get(), call.data(), 2, this);
  const long after = allocations;
  CHECK(after == before);
  CHECK(driver.launches == launches + 2);

  runtime.reset();
  require_ok(rowjit_kernel_launch(kernel.get(), call.data(), 2, x));
  CHECK(static_cast<void*>(driver.config.hStream) == x);
  require_ok(rowjit_run(nullptr, "softmax", call.data(), 2, nullptr));
  CHECK(driver.dependent_launches % 2 == 0);
}

TEST_CASE_METHOD(Fixture, "a call gets the scratch that it asks for") {
  const char* op = nullptr;
  require_ok(
      rowjit_formula_register("in x[rows, cols]\nout y = sum_rows(x)", nullptr, &op, nullptr));
  call[1] = tensor("y", y, std::span(shape).last(1));
  std::size_t bytes = 0;
  require_ok(rowjit_scratch_bytes(op, call.data(), 2, &bytes));
  REQUIRE(bytes > 0);

  std::vector<std::byte> memory(bytes);
  rowjit_argument& scratch = call.emplace_back(argument("scratch", ROWJIT_SCRATCH));
  scratch.data = memory.data();
  scratch.bytes = bytes;
  require_ok(rowjit_run(nullptr, op, call.data(), 3, this));
  --scratch.bytes;
  CHECK_THAT(refusal(rowjit_run(nullptr, op, call.data(), 3, this)), containing("scratch"));
}

TEST_CASE("a formula has named axes, tables and bytes") {
  const char* op = nullptr;
  require_ok(rowjit_formula_register(R"(
    in codes[tokens, heads, cols]: u8, step[heads], slot[tokens]: i32
    out cache[slots at slot, heads, cols]: u8 = u8(codes * step))",
                                     nullptr, &op, nullptr));
  std::uint8_t codes[]{1, 200, 3, 4, 5, 6, 7, 8};
  float step[]{1, 50};
  std::int32_t slot[]{2, 0};
  std::vector<std::uint8_t> cache(12, 9);
  const std::int64_t codes_shape[]{2, 2, 2};
  std::int64_t cache_shape[]{3, 2, 2};
  const auto pair = std::span(codes_shape).first(1);
  const Call call{tensor("codes", codes, codes_shape, ROWJIT_U8), tensor("step", step, pair),
                  tensor("slot", slot, pair, ROWJIT_I32),
                  tensor("cache", cache.data(), cache_shape, ROWJIT_U8)};
  require_ok(interpret(op, call));
  CHECK(cache == std::vector<std::uint8_t>{5, 6, 255, 255, 9, 9, 9, 9, 1, 200, 150, 200});

  cache_shape[1] = 1;
  CHECK(refusal(interpret(op, call)) == "formula: heads is 1 in cache, but 2 in codes");
}

TEST_CASE_METHOD(Fixture, "a formula and its backward run by their names") {
  const char* op = nullptr;
  const char* backward = nullptr;
  require_ok(rowjit_formula_register("in x[rows, cols]\nout y = x * x", "square", &op, &backward));
  require_ok(interpret(op, call));
  CHECK(y[5] == 16);
  float dx[8]{};
  require_ok(interpret(backward, {tensor("x", x), tensor("dy", y), tensor("dx", dx)}));
  CHECK(dx[5] == 128);

  CHECK_THAT(refusal(rowjit_formula_register("in x[rows, cols]\nout y = z", "bad", &op, &backward)),
             containing("bad:2:9:"));
  CHECK(op == nullptr);
  CHECK(backward == nullptr);
  const char* const stepwise = "in x[rows, cols]\nout y = argmax(x)";
  CHECK_THAT(refusal(rowjit_formula_register(stepwise, nullptr, &op, &backward)),
             containing("has no backward"));
  require_ok(rowjit_formula_register(stepwise, nullptr, &op, nullptr));
}

TEST_CASE_METHOD(Fixture, "the last error is the thread's own, and outlasts a success") {
  interpret(nullptr, call);
  const char* const message = rowjit_last_error();
  std::vector<std::string> elsewhere;
  std::thread([&] {
    elsewhere.emplace_back(rowjit_last_error());
    interpret("softmax", {});
    elsewhere.emplace_back(rowjit_last_error());
  }).join();
  CHECK(elsewhere == std::vector<std::string>{"", "softmax: x is missing"});
  require_ok(interpret("softmax", call));
  CHECK(message == rowjit_last_error());
  CHECK(std::string(message) == "op is a null pointer");
}

// Creates a runtime, while the allocation after `spared` others calls `fail`.
rowjit_status create_failing(long spared, void (*fail)()) {
  const rowjit_setting option{"cache_dir", "/a/folder/that/is/never/used"};
  rowjit_runtime* runtime = nullptr;
  fail_allocation = fail;
  failing_allocation = allocations + spared;
  const rowjit_status status = rowjit_runtime_create(&option, 1, &runtime);
  failing_allocation = -1;
  rowjit_runtime_destroy(runtime);
  return status;
}

TEST_CASE("no exception escapes") {
  const auto run_out = [] { throw std::bad_alloc(); };
  long spared = 0;
  while (create_failing(spared, run_out) == ROWJIT_ERROR_OUT_OF_MEMORY) ++spared;
  CHECK(spared > 10);
  CHECK(create_failing(spared, run_out) == ROWJIT_OK);
  CHECK(std::string(rowjit_last_error()) == "out of host memory");

  const auto message = [](rowjit_status expected, void (*fail)()) {
    return message_if(expected, create_failing(0, fail));
  };
  CHECK(message(ROWJIT_ERROR_COMPILATION, [] { throw Error(ErrorKind::compilation, "a"); }) == "a");
  CHECK(message(ROWJIT_ERROR_DRIVER, [] { throw Error(ErrorKind::driver, "b"); }) == "b");
  CHECK(message(ROWJIT_ERROR_IO, [] { throw Error(ErrorKind::io, "c"); }) == "c");
  CHECK(message(ROWJIT_ERROR_INTERNAL, [] { throw std::logic_error("d"); }) == "d");
  CHECK(message(ROWJIT_ERROR_INTERNAL, [] { throw 1; }) == "an exception of an unknown type");
}

}  // namespace
}  // namespace rowjit::testing
