// A cubin, and what it takes to launch it on each device.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/checked_call.hpp"
#include "runtime/compiler.hpp"
#include "runtime/driver.hpp"

namespace rowjit::detail {

class CompiledKernel {
 public:
  // Compiles, or reads the disk cache. Does not touch the driver.
  CompiledKernel(const Spec& spec, std::shared_ptr<const Compiler> compiler);

  const Blueprint& blueprint() const { return blueprint_; }
  const Binary& binary() const { return compiled_.entry.binary; }
  bool from_disk() const { return compiled_.from_disk; }

  // Throws unless the call has the operands, the row length and the alignment that the kernel
  // needs.
  void require_fits(const CheckedCall& call) const;

  // With `is_dependent`, the first launch may start before the stream's last kernel has finished.
  void launch(const Binding& binding, Stream stream, bool is_dependent) const;

 private:
  static constexpr int max_devices = 128;

  // Loaded: the kernel that was tuned for the device's model, else this one, else one with a
  // cluster that the device can schedule. The device's context must be current.
  const CompiledKernel& runnable_on(const Driver& driver, CUdevice device) const;
  const CompiledKernel& prepare(const Driver& driver, CUdevice device) const;
  const CompiledKernel* tuned_for(const Driver& driver, CUdevice device) const;
  int resident_clusters(const Driver& driver, CUdevice device) const;
  void queue(const Driver& driver, CUdevice device, const Binding& binding, Stream stream,
             bool is_dependent) const;

  std::shared_ptr<const Compiler> compiler_;
  Blueprint blueprint_;
  DiskCache::Result compiled_;

  mutable std::array<std::atomic<const CompiledKernel*>, max_devices> runnable_{};
  mutable std::mutex preparing_;
  mutable std::array<int, max_devices> resident_clusters_{};
  mutable std::array<CUkernel, 3> handles_{};  // for each Step
  mutable std::unique_ptr<const CompiledKernel> smaller_;
  mutable std::vector<std::unique_ptr<const CompiledKernel>> tuned_;
};

}  // namespace rowjit::detail
