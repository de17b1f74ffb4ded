#include <array>
#include <functional>

#include "cli/commands.hpp"
#include "cli/print.hpp"
#include "gpu/gpu.hpp"
#include "rowjit/cache.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

Kernel trial_kernel() {
  static const Runtime runtime({.use_disk_cache = false});
  return runtime.kernel({.op = "sum", .cols = 4, .plan = {.cluster = 2}});
}

std::string examine_nvrtc() {
  const CompilerInfo info = compiler_info();
  trial_kernel();
  return formatted("{} at {}, and it compiles", info.version, info.library.string());
}

std::string examine_cache() {
  const std::filesystem::path dir = required_cache_dir();
  std::error_code shows_when_writing;
  std::filesystem::create_directories(dir, shows_when_writing);
  const detail::PendingFile trial(dir / "doctor", "trial");
  const auto count = static_cast<std::int64_t>(list_cache(dir).size());
  return formatted("{} is writable, and holds {}", dir.string(), detail::counted(count, "kernel"));
}

std::string examine_driver() {
  return "supports CUDA " + detail::cuda_version_text(detail::DriverLibrary::version());
}

std::string examine_gpu() {
  const Gpu gpu;
  std::array<float, 5> row_and_sum{1, 2, 3, 4, 0};
  const DeviceMemory memory = gpu.allocate(sizeof row_and_sum);
  gpu.upload(memory.get(), std::as_bytes(std::span(row_and_sum)));
  trial_kernel().launch({{"x", View{memory.get(), DType::f32, {4}}},
                         {"y", View{memory.get() + 4 * sizeof(float), DType::f32}}},
                        gpu.stream());
  gpu.download(std::as_writable_bytes(std::span(row_and_sum)), memory.get());
  if (row_and_sum.back() != 10) {
    detail::fail(ErrorKind::driver, "{} summed 1 to 4 as {}", gpu.name(), row_and_sum.back());
  }
  return formatted("{} with {} SMs, and it runs a cluster kernel", gpu.name(),
                   gpu.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT));
}

bool report(std::string_view part, const std::function<std::string()>& examine) {
  try {
    print("{:8}ok: {}\n", part, examine());
    return true;
  } catch (const Error& error) {
    print("{:8}not ok: {}\n", part, error.what());
    return false;
  }
}

}  // namespace

int doctor() {
  print("{:8}{}\n", "rowjit", version());
  const bool can_compile = report("nvrtc", examine_nvrtc);
  report("cache", examine_cache);
  const bool can_launch = report("driver", examine_driver) && report("gpu", examine_gpu);
  print("\n{}\n", !can_compile ? "Kernels cannot be compiled here."
                  : can_launch ? "Kernels can be compiled and launched here."
                               : "Kernels can be compiled here but not launched. `rowjit run "
                                 "--device cpu` uses the interpreter.");
  return can_compile ? 0 : 1;
}

}  // namespace rowjit::tools
