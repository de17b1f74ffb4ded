#include "kernels/device.hpp"

#include "common/skip.hpp"
#include "gpu/fixtures.hpp"
#include "runtime/compiled_kernel.hpp"

namespace rowjit::testing {

std::string reason_to_skip() {
  try {
    if (gpu().attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) == 9) return "";
    return gpu().name() + " is not a Hopper GPU";
  } catch (const Error& error) {
    return error.what();
  }
}

namespace device {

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
  static const auto compiler = std::make_shared<const detail::Compiler>(RuntimeOptions{});
  const detail::CompiledKernel kernel(spec, compiler);
  kernel.launch(binding, gpu().stream(), false);
  return kernel.blueprint().plan;
}

}  // namespace device
}  // namespace rowjit::testing
