#include "kernels/device.hpp"

#include "common/skip.hpp"
#include "deploy/recorder.hpp"
#include "gpu/fixtures.hpp"
#include "runtime/launcher.hpp"
#include "runtime/sequence.hpp"

namespace rowjit::testing {

std::string reason_to_skip() {
  try {
    const int major = gpu().attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    return major >= 9 ? "" : gpu().name() + " has no clusters, which many of these tests pin";
  } catch (const Error& error) {
    return error.what();
  }
}

namespace device {
namespace {

// A cubin runs on one generation of GPUs, but the driver can compile its PTX for a later one.
class ForeignKernel : detail::DriverLibrary {
 public:
  explicit ForeignKernel(const detail::Blueprint& blueprint) : blueprint_(blueprint) {
    const std::string ptx = detail::Nvrtc::instance().compile_to_ptx(blueprint.compile_job());
    check(cuModuleLoadData(&module_, ptx.c_str()), "cuModuleLoadData");
  }
  ForeignKernel(const ForeignKernel&) = delete;
  ForeignKernel& operator=(const ForeignKernel&) = delete;
  ~ForeignKernel() { cuModuleUnload(module_); }

  void run(const detail::Binding& binding) const {
    const auto queue = [&](const detail::Launch& launch, void** parameters) {
      CUfunction function = nullptr;
      const std::string& entry = entry_of(blueprint_.source, launch.step);
      check(cuModuleGetFunction(&function, module_, entry.c_str()), "cuModuleGetFunction");
      check(cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                               static_cast<int>(launch.shared_bytes)),
            "cuFuncSetAttribute");
      check(cuLaunchKernel(function, launch.blocks, launch.parts, 1, launch.threads, 1, 1,
                           launch.shared_bytes, gpu().stream(), parameters, nullptr),
            "cuLaunchKernel");
    };
    constexpr int resident_blocks = 2;  // few, so that they take row after row
    detail::for_each_launch(blueprint_, binding, resident_blocks, queue);
    gpu().synchronize();
  }

 private:
  ROWJIT_DRIVER_FUNCTION(cuFuncSetAttribute, 9000);
  ROWJIT_DRIVER_FUNCTION(cuLaunchKernel, 4000);
  ROWJIT_DRIVER_FUNCTION(cuModuleGetFunction, 2000);
  ROWJIT_DRIVER_FUNCTION(cuModuleLoadData, 2000);
  ROWJIT_DRIVER_FUNCTION(cuModuleUnload, 2000);

  const detail::Blueprint& blueprint_;
  CUmodule module_ = nullptr;
};

}  // namespace

// Stray reads show as NaN in the result, and stray writes in the guard bytes.
std::shared_ptr<std::byte> upload(std::span<const std::byte> bytes,
                                  const std::vector<bool>& /*allowed*/) {
  tools::DeviceMemory memory = gpu().allocate(bytes.size());
  gpu().upload(memory.get(), bytes);
  return memory;
}

void download(std::span<std::byte> bytes, const std::byte* memory) {
  gpu().download(bytes, memory);
}

bool is_emulated() { return false; }

detail::KernelPlan launch(const detail::Spec& spec, const detail::Binding& binding) {
  if (spec.names_target) {
    const detail::Blueprint blueprint(spec);
    ForeignKernel(blueprint).run(binding);
    return blueprint.plan_of(companion_serves(blueprint, binding));
  }
  static const auto services = detail::services_for({});
  const detail::Launcher launcher(spec, services);
  launcher.launch(binding, spec.problem.alignment, gpu().stream());
  const detail::Blueprint& blueprint = launcher.compiled().blueprint();
  return blueprint.plan_of(companion_serves(blueprint, binding));
}

}  // namespace device
}  // namespace rowjit::testing
