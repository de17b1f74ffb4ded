// Memory, a stream and a clock on the first GPU. The library leaves these to its callers.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "rowjit/runtime.hpp"
#include "support/driver_library.hpp"

namespace rowjit::tools {

// Owns GPU memory.
using DeviceMemory = std::shared_ptr<std::byte>;

class Gpu : public detail::DriverLibrary {
 public:
  // Makes `context` current on this thread, by default the first GPU's primary one.
  // Throws if there is no GPU.
  explicit Gpu(CUcontext context = nullptr);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  // For a thread other than the one that constructed it.
  void make_current() const;

  std::string name() const;
  std::string arch() const;  // for which rowjit compiles
  int attribute(CUdevice_attribute which) const;
  Stream stream() const { return stream_; }

  // Must not outlive this object.
  DeviceMemory allocate(std::size_t bytes) const;

  // These wait for the stream, and then for the copy.
  void upload_repeated(std::span<std::byte> destination, std::span<const std::byte> pattern) const;
  void upload(void* destination, std::span<const std::byte> source) const;
  void download(std::span<std::byte> destination, const void* source) const;

  // These two are queued on the stream.
  void copy(void* destination, const void* source, std::size_t bytes) const;
  void fill(void* destination, std::byte value, std::size_t bytes) const;

  void synchronize() const;

  // The seconds that the stream takes for what `queue` puts on it.
  double time(const std::function<void()>& queue) const;

  // Records what `queue` puts on the stream as a graph, and returns a function that queues that.
  // It must not outlive this object.
  std::function<void()> capture(const std::function<void()>& queue) const;

 private:
  ROWJIT_DRIVER_FUNCTION(cuCtxSetCurrent, 4000);
  ROWJIT_DRIVER_FUNCTION(cuDeviceGetAttribute, 2000);
  ROWJIT_DRIVER_FUNCTION(cuDeviceGetName, 2000);
  ROWJIT_DRIVER_FUNCTION(cuDevicePrimaryCtxRetain, 7000);
  ROWJIT_DRIVER_FUNCTION(cuEventCreate, 2000);
  ROWJIT_DRIVER_FUNCTION(cuEventDestroy, 4000);
  ROWJIT_DRIVER_FUNCTION(cuEventElapsedTime, 2000);
  ROWJIT_DRIVER_FUNCTION(cuEventRecord, 2000);
  ROWJIT_DRIVER_FUNCTION(cuGraphDestroy, 10000);
  ROWJIT_DRIVER_FUNCTION(cuGraphExecDestroy, 10000);
  ROWJIT_DRIVER_FUNCTION(cuGraphInstantiateWithFlags, 11040);
  ROWJIT_DRIVER_FUNCTION(cuGraphLaunch, 10000);
  ROWJIT_DRIVER_FUNCTION(cuMemAlloc, 3020);
  ROWJIT_DRIVER_FUNCTION(cuMemFree, 3020);
  ROWJIT_DRIVER_FUNCTION(cuMemcpyDtoDAsync, 3020);
  ROWJIT_DRIVER_FUNCTION(cuMemcpyDtoHAsync, 3020);
  ROWJIT_DRIVER_FUNCTION(cuMemcpyHtoDAsync, 3020);
  ROWJIT_DRIVER_FUNCTION(cuMemsetD8Async, 3020);
  ROWJIT_DRIVER_FUNCTION(cuStreamBeginCapture, 10010);
  ROWJIT_DRIVER_FUNCTION(cuStreamCreate, 2000);
  ROWJIT_DRIVER_FUNCTION(cuStreamDestroy, 4000);
  ROWJIT_DRIVER_FUNCTION(cuStreamEndCapture, 10000);
  ROWJIT_DRIVER_FUNCTION(cuStreamSynchronize, 2000);

  static constexpr CUdevice device = 0;

  CUcontext context_;
  Stream stream_ = nullptr;
  CUevent start_ = nullptr;
  CUevent end_ = nullptr;
};

// For a Runtime whose kernels are trials: the environment can neither record nor forbid them.
RuntimeOptions trial_options();

// Gives a call the scratch that it needs, poisoned, and keeps that alive.
DeviceMemory add_scratch(const Gpu& gpu, std::string_view op, std::vector<Argument>& arguments);

// All ones: NaN in every floating-point dtype, so an element that was never written shows.
constexpr std::byte poison{0xff};

}  // namespace rowjit::tools
