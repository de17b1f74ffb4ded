// A kernel in one context.
#pragma once

#include <array>

#include "runtime/compiled_kernel.hpp"
#include "runtime/driver.hpp"
#include "runtime/sequence.hpp"

namespace rowjit::detail {

class LoadedKernel {
 public:
  // That context, one of the device's, must be current. Throws if the driver is too old for the
  // cubin.
  LoadedKernel(CompiledKernel kernel, const Driver& driver, CUdevice device);

  const CompiledKernel& kernel() const { return kernel_; }

  // False if the context has no room for one of its clusters.
  bool can_run() const { return resident_clusters_ > 0; }

  // Whether its launches are the same in every context of the device, however few SMs that has.
  bool suits_any_context() const;

  // With `is_dependent`, the first launch may start before the stream's last kernel has finished.
  void queue(const Binding& binding, Stream stream, bool is_dependent) const;

 private:
  int count_resident_clusters(Step step, CUdevice device) const;

  CompiledKernel kernel_;
  const Driver& driver_;
  std::array<CUkernel, all_steps.size()> handles_{};
  int resident_clusters_;
};

}  // namespace rowjit::detail
