#include <array>
#include <functional>

#include "cli/commands.hpp"
#include "cli/print.hpp"
#include "gpu/gpu.hpp"
#include "jit/trust.hpp"
#include "rowjit/cache.hpp"
#include "runtime/driver.hpp"
#include "runtime/settings.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

Kernel trial_kernel() {
  static const Runtime runtime(trial_options());
  const int cluster = std::min(2, detail::current_target().max_cluster);
  return runtime.kernel({.op = "sum", .cols = 4, .plan = {.cluster = cluster}});
}

std::string examine_nvrtc() {
  const CompilerInfo info = compiler_info();
  trial_kernel();
  return formatted("{} at {}, and it compiles", info.version, info.library.string());
}

std::string examine_folder(const std::filesystem::path& dir, bool is_written) {
  if (is_written) detail::make_folders(dir, detail::own_folder_mode);
  std::string trouble = formatted("cannot make the folder {}", dir.string());
  const detail::Reporter reporter([&](std::string_view warning) { trouble = warning; }, {});
  detail::CacheSettings alone{.trusts_others = detail::Settings::of({}).cache.trusts_others};
  if (is_written) {
    alone.writable_dir = dir;
  } else {
    alone.read_only_dirs = {dir};
  }
  if (detail::DiskCache(alone, reporter).folders().empty())
    detail::fail(ErrorKind::io, "{}", trouble);
  if (is_written) const detail::PendingFile trial(dir / "doctor", "trial");
  return formatted("{} is {}, and holds {}", dir.string(), is_written ? "writable" : "only read",
                   detail::counted(std::ssize(list_cache(dir)), "kernel"));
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
  return formatted("{} with {} SMs, and it runs a kernel for {}", gpu.name(),
                   gpu.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT), gpu.arch());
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
  for (const auto& dir : detail::Settings::of({}).cache.read_only_dirs) {
    report("cache", [&] { return examine_folder(dir, false); });
  }
  report("cache", [] { return examine_folder(required_cache_dir(), true); });
  const bool can_launch = report("driver", examine_driver) && report("gpu", examine_gpu);
  print("\n{}\n", !can_compile ? "Kernels cannot be compiled here."
                  : can_launch ? "Kernels can be compiled and launched here."
                               : "Kernels can be compiled here but not launched. `rowjit run "
                                 "--device cpu` uses the interpreter.");
  return can_compile ? 0 : 1;
}

}  // namespace rowjit::tools
