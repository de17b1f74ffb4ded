#include "gpu/gpu.hpp"

#include <algorithm>
#include <array>

#include "runtime/driver.hpp"

namespace rowjit::tools {
namespace {

CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

}  // namespace

Gpu::Gpu(CUcontext context) : context_(context) {
  if (context == nullptr) {
    check(cuDevicePrimaryCtxRetain(&context_, device), "cuDevicePrimaryCtxRetain");
  }
  make_current();
  check(cuStreamCreate(&stream_, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
  check(cuEventCreate(&start_, CU_EVENT_DEFAULT), "cuEventCreate");
  check(cuEventCreate(&end_, CU_EVENT_DEFAULT), "cuEventCreate");
}

Gpu::~Gpu() {
  cuEventDestroy(start_);
  cuEventDestroy(end_);
  cuStreamDestroy(stream_);
}

void Gpu::make_current() const { check(cuCtxSetCurrent(context_), "cuCtxSetCurrent"); }

std::string Gpu::name() const {
  std::array<char, 256> text{};
  check(cuDeviceGetName(text.data(), text.size() - 1, device), "cuDeviceGetName");
  return text.data();
}

std::string Gpu::arch() const {
  make_current();
  return std::string(detail::current_target().name);
}

int Gpu::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(cuDeviceGetAttribute(&value, which, device), "cuDeviceGetAttribute");
  return value;
}

DeviceMemory Gpu::allocate(std::size_t bytes) const {
  CUdeviceptr memory = 0;
  check(cuMemAlloc(&memory, std::max<std::size_t>(bytes, 1)),
        formatted("allocating {} bytes on the GPU", bytes));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver gives addresses as integers.
  return {reinterpret_cast<std::byte*>(memory), [this](void* done) { cuMemFree(address(done)); }};
}

void Gpu::upload(void* destination, std::span<const std::byte> source) const {
  check(cuMemcpyHtoDAsync(address(destination), source.data(), source.size(), stream_),
        "cuMemcpyHtoDAsync");
  synchronize();
}

void Gpu::upload_repeated(std::span<std::byte> destination,
                          std::span<const std::byte> pattern) const {
  upload(destination.data(), pattern);
  for (std::size_t filled = pattern.size(); filled < destination.size(); filled *= 2) {
    copy(&destination[filled], destination.data(), std::min(filled, destination.size() - filled));
  }
  synchronize();
}

void Gpu::download(std::span<std::byte> destination, const void* source) const {
  check(cuMemcpyDtoHAsync(destination.data(), address(source), destination.size(), stream_),
        "cuMemcpyDtoHAsync");
  synchronize();
}

void Gpu::copy(void* destination, const void* source, std::size_t bytes) const {
  check(cuMemcpyDtoDAsync(address(destination), address(source), bytes, stream_),
        "cuMemcpyDtoDAsync");
}

void Gpu::fill(void* destination, std::byte value, std::size_t bytes) const {
  check(
      cuMemsetD8Async(address(destination), std::to_integer<unsigned char>(value), bytes, stream_),
      "cuMemsetD8Async");
}

void Gpu::synchronize() const { check(cuStreamSynchronize(stream_), "cuStreamSynchronize"); }

double Gpu::time(const std::function<void()>& queue) const {
  check(cuEventRecord(start_, stream_), "cuEventRecord");
  queue();
  check(cuEventRecord(end_, stream_), "cuEventRecord");
  synchronize();
  float milliseconds = 0;
  check(cuEventElapsedTime(&milliseconds, start_, end_), "cuEventElapsedTime");
  return milliseconds * 1e-3;
}

std::function<void()> Gpu::capture(const std::function<void()>& queue) const {
  check(cuStreamBeginCapture(stream_, CU_STREAM_CAPTURE_MODE_GLOBAL), "cuStreamBeginCapture");
  queue();
  CUgraph graph = nullptr;
  check(cuStreamEndCapture(stream_, &graph), "cuStreamEndCapture");
  const std::shared_ptr<CUgraph_st> recorded(graph, cuGraphDestroy);
  CUgraphExec executable = nullptr;
  check(cuGraphInstantiateWithFlags(&executable, graph, 0), "cuGraphInstantiateWithFlags");
  return [this, owned = std::shared_ptr<CUgraphExec_st>(executable, cuGraphExecDestroy)] {
    check(cuGraphLaunch(owned.get(), stream_), "cuGraphLaunch");
  };
}

RuntimeOptions trial_options() {
  return {.use_disk_cache = false, .batch_invariant = false, .cache_only = false, .record_to = ""};
}

DeviceMemory add_scratch(const Gpu& gpu, std::string_view op, std::vector<Argument>& arguments) {
  const std::size_t bytes = scratch_bytes(op, arguments);
  DeviceMemory memory = gpu.allocate(bytes);
  gpu.fill(memory.get(), poison, bytes);
  arguments.push_back({"scratch", Scratch{memory.get(), bytes}});
  return memory;
}

}  // namespace rowjit::tools
