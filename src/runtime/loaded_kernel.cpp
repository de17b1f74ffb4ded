#include "runtime/loaded_kernel.hpp"

#include <map>
#include <mutex>
#include <utility>

namespace rowjit::detail {
namespace {

constexpr int largest_portable_cluster = 8;

// Within a major version, any driver runs any cubin.
void require_driver_for(const std::string& compiler) {
  const int version = DriverLibrary::version();
  if (version / 1000 < major_of(compiler)) {
    fail(ErrorKind::unavailable,
         "the driver supports CUDA {}, but kernels from NVRTC {} need one that supports {}.0; "
         "update the driver, or compile them with ROWJIT_NVRTC set to NVRTC {}",
         cuda_version_text(version), compiler, major_of(compiler), version / 1000);
  }
}

// A captured graph may outlive every handle to a kernel, so a cubin stays loaded for the life of
// the process. It is loaded once, however many Runtimes ask for it.
CUkernel load(const Driver& driver, const std::string& cubin, const std::string& entry) {
  static std::mutex mutex;
  static auto& loaded = *new std::map<std::string, CUlibrary>;
  const std::lock_guard lock(mutex);
  auto& [image, library] = *loaded.try_emplace(cubin, nullptr).first;
  if (library == nullptr) {
    driver.check(
        driver.cuLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "cuLibraryLoadData");
  }
  CUkernel kernel = nullptr;
  driver.check(driver.cuLibraryGetKernel(&kernel, library, entry.c_str()), "cuLibraryGetKernel");
  return kernel;
}

// With lazy loading, this is what brings the code onto the device.
CUfunction function_of(const Driver& driver, CUkernel kernel) {
  CUfunction function = nullptr;
  driver.check(driver.cuKernelGetFunction(&function, kernel), "cuKernelGetFunction");
  return function;
}

// The cluster's size is compiled into the kernel, so a launch needs no attribute.
CUlaunchConfig config_of(const Launch& launch, Stream stream) {
  CUlaunchConfig config{};
  config.gridDimX = launch.blocks;
  config.blockDimX = launch.threads;
  config.gridDimY = launch.parts;
  config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = launch.shared_bytes;
  config.hStream = stream;
  return config;
}

// Safe for any of rowjit's kernels, because each waits for the one before it by itself.
CUlaunchAttribute dependent_launch{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                   .pad = {},
                                   .value = {.programmaticStreamSerializationAllowed = 1}};

}  // namespace

LoadedKernel::LoadedKernel(CompiledKernel kernel, const Driver& driver, CUdevice device)
    : kernel_(std::move(kernel)), driver_(driver) {
  require_driver_for(kernel_.result().key.compiler);
  for (const Step step : all_steps) {
    const std::string& entry = entry_of(kernel_.blueprint().source, step);
    if (entry.empty()) continue;
    CUkernel& handle = handles_[static_cast<std::size_t>(step)];
    handle = load(driver, kernel_.binary().cubin, entry);
    function_of(driver, handle);
  }
  resident_clusters_ = count_resident_clusters(Step::rows, device);
  if (kernel_.blueprint().companion && count_resident_clusters(Step::companion, device) == 0)
    resident_clusters_ = 0;
}

// Blocks that sum columns are as many as the context holds at once.
bool LoadedKernel::suits_any_context() const {
  return kernel_.blueprint().plan.cluster == 1 && kernel_.blueprint().schedule.sums.columns == 0;
}

void LoadedKernel::queue(const Binding& binding, Stream stream, bool is_dependent) const {
  const Blueprint& blueprint = kernel_.blueprint();
  const auto queue_one = [&](const Launch& launch, void** parameters) {
    CUlaunchConfig config = config_of(launch, stream);
    // A later launch of the call follows one of rowjit's own, so it costs no other kernel anything.
    if (std::exchange(is_dependent, true) && blueprint.spec.problem.target->launches_early() &&
        driver_.takes_dependent_launch(stream)) {
      config.attrs = &dependent_launch;
      config.numAttrs = 1;
    }
    CUkernel handle = handles_[static_cast<std::size_t>(launch.step)];
    driver_.check(driver_.cuLaunchKernelEx(&config, reinterpret_cast<CUfunction>(handle),
                                           parameters, nullptr),
                  "cuLaunchKernelEx");
  };
  for_each_launch(blueprint, binding, resident_clusters_, queue_one);
}

int LoadedKernel::count_resident_clusters(Step step, CUdevice device) const {
  const Blueprint& blueprint = kernel_.blueprint();
  CUkernel handle = handles_[static_cast<std::size_t>(step)];
  const KernelPlan& plan = blueprint.plan_of(step == Step::companion);
  const Launch launch = row_launch(blueprint, step, plan.cluster);
  const auto set = [&](CUfunction_attribute attribute, int value) {
    driver_.check(driver_.cuKernelSetAttribute(attribute, value, handle, device),
                  "cuKernelSetAttribute");
  };
  if (launch.cluster > largest_portable_cluster)
    set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  if (launch.shared_bytes > 0)
    set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        std::max(static_cast<int>(launch.shared_bytes), plan.slabs.most_bytes));

  CUfunction function = function_of(driver_, handle);
  int count = 0;
  if (launch.cluster == 1) {
    driver_.check(driver_.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                      &count, function, threads_per_block(plan), launch.shared_bytes),
                  "cuOccupancyMaxActiveBlocksPerMultiprocessor");
    return count * driver_.current_sm_count();
  }
  const CUlaunchConfig config = config_of(launch, nullptr);
  const CUresult result = driver_.cuOccupancyMaxActiveClusters(&count, function, &config);
  if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) return 0;
  driver_.check(result, "cuOccupancyMaxActiveClusters");
  return count;
}

}  // namespace rowjit::detail
