// Runs a Spec on whichever GPU a call is for. A plan needs no GPU, but an architecture, a tuned
// plan and the largest cluster belong to one. So each GPU gets its kernel at its first launch.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/loaded_kernel.hpp"

namespace rowjit::detail {

class Launcher {
 public:
  Launcher(const Spec& spec, std::shared_ptr<const Compiler> compiler);

  // The kernel of the Spec as it stands. Does not touch the driver.
  const CompiledKernel& compiled() const;

  // The call must have the Spec's operands and row length. If its class is worse than the Spec's,
  // it is refused unless the kernel's vectors are narrow enough for it.
  void launch(const Binding& binding, Alignment alignment, Stream stream) const;

 private:
  static constexpr int max_devices = 128;

  // For these, the device's context must be current.
  const LoadedKernel& loaded_on(const Driver& driver, CUdevice device) const;
  LoadedKernel choose_for(const Driver& driver, CUdevice device) const;
  std::optional<LoadedKernel> load_tuned(Spec spec, const Driver& driver, CUdevice device) const;
  LoadedKernel load(const Spec& spec, const Driver& driver, CUdevice device) const;

  Spec spec_;
  std::shared_ptr<const Compiler> compiler_;

  mutable std::array<std::atomic<const LoadedKernel*>, max_devices> on_device_{};
  mutable std::mutex mutex_;
  mutable std::optional<CompiledKernel> compiled_;
  mutable std::vector<std::unique_ptr<const LoadedKernel>> loaded_;
};

}  // namespace rowjit::detail
