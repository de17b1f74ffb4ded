// The runtime, as far as it goes without a driver.
#include <algorithm>
#include <future>

#include "common/catch.hpp"
#include "common/temp_dir.hpp"
#include "rowjit/rowjit.hpp"

namespace rowjit::testing {
namespace {

const Request request{"softmax", 64, DType::f32};

TEST_CASE("a kernel comes from memory, else from disk, else from NVRTC") {
  const TempDir dir;
  const Runtime first({.cache_dir = dir.path() / "a"});
  const Kernel compiled = first.kernel(request);
  CHECK_FALSE(compiled.from_disk());
  CHECK(compiled.source() == source_of(request));
  CHECK(first.kernel(request).cubin().data() == compiled.cubin().data());

  std::filesystem::rename(dir.path() / "a", dir.path() / "moved");
  const Kernel cached = Runtime({.cache_dir = dir.path() / "moved"}).kernel(request);
  CHECK(cached.from_disk());
  CHECK(std::ranges::equal(cached.cubin(), compiled.cubin()));
  CHECK(cached.resources().registers == compiled.resources().registers);
}

TEST_CASE("threads that want one kernel compile it once") {
  const TempDir dir;
  const Runtime shared({.cache_dir = dir.path()});
  const bool share_runtime = GENERATE(true, false);
  std::vector<std::future<Kernel>> futures(8);
  for (auto& future : futures) {
    future = std::async(std::launch::async, [&] {
      return (share_runtime ? shared : Runtime({.cache_dir = dir.path()})).kernel(request);
    });
  }
  std::vector<Kernel> compiled;
  for (auto& future : futures) {
    if (const Kernel kernel = future.get(); !kernel.from_disk()) compiled.push_back(kernel);
  }
  CHECK(compiled.size() == (share_runtime ? 8 : 1));
  CHECK(compiled.front().cubin().data() == compiled.back().cubin().data());
  CHECK(dir.files().size() == 1);
}

TEST_CASE("a cache that cannot be written warns once") {
  int warnings = 0;
  const Runtime runtime({.cache_dir = "/dev/null/cache", .on_warning = [&](auto) { ++warnings; }});
  runtime.kernel(request);
  runtime.kernel({"sum", 4});
  CHECK(warnings == 1);
}

TEST_CASE("a kernel refuses a call that is not its own") {
  alignas(16) std::array<float, 200> memory{};
  const Kernel kernel = Runtime({.use_disk_cache = false}).kernel(request);
  const auto launch = [&](const View& x) { kernel.launch({{"x", x}, {"y", x}}); };
  CHECK_THROWS_WITH(launch({memory.data(), DType::f32, {32}}),
                    containing("32 columns, but this kernel takes 64"));
  CHECK_THROWS_WITH(launch({memory.data(), DType::f16, {64}}),
                    containing("x is f16 in this call, but f32"));
  CHECK_THROWS_WITH(launch({&memory[1], DType::f32, {64}}), containing("with alignment shifted"));
  CHECK_NOTHROW(launch({nullptr, DType::f32, {0, 64}}));
}

TEST_CASE("a wrong request is named") {
  CHECK_THROWS_WITH(plan_of({"sofmax", 8}), "unknown operation 'sofmax'; did you mean 'softmax'?");
  CHECK_THROWS_WITH(plan_of({"softmax", 0}), containing("1 to 2147483647 columns"));
  CHECK_THROWS_WITH(plan_of({"softmax", 8, DType::i64}), containing("x is i64"));
  CHECK_THROWS_WITH(plan_of({.op = "softmax", .cols = 8, .rows = -1}), containing("cannot be -1"));
}

}  // namespace
}  // namespace rowjit::testing
