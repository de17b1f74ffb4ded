#include "mock_driver.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace rowjit::testing {

namespace {

int pretended(const char* variable, int usual) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : usual;
}

}  // namespace

MockDriver& mock_driver() {
  static MockDriver driver{
      .compute_capability = pretended("MOCK_COMPUTE_CAPABILITY", 90),
      .largest_cluster = static_cast<unsigned>(pretended("MOCK_LARGEST_CLUSTER", 16))};
  return driver;
}

CUcontext mock_stream_context() { return reinterpret_cast<CUcontext>(&mock_driver().config); }
CUcontext mock_primary_context() { return reinterpret_cast<CUcontext>(&mock_driver().loads); }

CUcontext& mock_current_context() {
  thread_local CUcontext current = nullptr;
  return current;
}

namespace {

std::mutex recording;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <class T, class Value>
CUresult give(T* destination, Value value) {
  *destination = value;
  return CUDA_SUCCESS;
}

bool is_dependent(const CUlaunchConfig& config) {
  return std::ranges::any_of(std::span(config.attrs, config.numAttrs), [](const auto& attribute) {
    return attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
           attribute.value.programmaticStreamSerializationAllowed == 1;
  });
}

CUresult launch(const CUlaunchConfig* config, CUfunction, void** parameters, void**) {
  MockDriver& driver = mock_driver();
  CUcontext context = config->hStream != nullptr ? mock_stream_context() : mock_current_context();
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const std::lock_guard lock(recording);
  driver.config = *config;
  driver.launch_context = context;
  for (std::size_t i = 0; i < driver.parameter_count; ++i) {
    std::memcpy(&driver.parameters.at(i), parameters[i], sizeof(void*));
  }
  ++driver.launches;
  driver.dependent_launches = driver.dependent_launches << 1 | (is_dependent(*config) ? 1 : 0);
  return CUDA_SUCCESS;
}

CUresult load(CUlibrary*, const void* image) {
  const std::lock_guard lock(recording);
  ++mock_driver().loads;
  if (capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) ++mock_driver().loads_in_strict_capture_mode;
  return std::memcmp(image, "\177ELF", 4) == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

template <class Lambda>
void* entry(Lambda lambda) {
  return reinterpret_cast<void*>(+lambda);
}

// A function here declares only the leading parameters that it uses.
const std::map<std::string_view, void*> functions{
    {"cuCtxGetCurrent", entry(cuCtxGetCurrent)},
    {"cuCtxSetCurrent", entry([](CUcontext in) { return give(&mock_current_context(), in); })},
    {"cuCtxGetDevice",
     entry([](CUdevice* out) { return give(out, mock_driver().current_device); })},
    {"cuDeviceGetAttribute", entry([](int* out, CUdevice_attribute which) {
       if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(out, 100);
       const bool is_major = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
       const int capability = mock_driver().compute_capability;
       return give(out, is_major ? capability / 10 : capability % 10);
     })},
    {"cuDeviceGetCount",
     entry([](int* out) { return give(out, pretended("MOCK_DEVICE_COUNT", 1)); })},
    {"cuDeviceGetName", entry([](char* out, int size) {
       std::strncpy(out, mock_gpu_name, size);
       return CUDA_SUCCESS;
     })},
    {"cuDevicePrimaryCtxRetain",
     entry([](CUcontext* out) { return give(out, mock_primary_context()); })},
    {"cuKernelGetFunction", entry([] { return CUDA_SUCCESS; })},
    {"cuKernelSetAttribute", entry([] {
       ++mock_driver().large_cluster_permissions;
       return CUDA_SUCCESS;
     })},
    {"cuLaunchKernelEx", entry(launch)},
    {"cuLibraryGetKernel", entry([](void** out) { return give(out, &mock_driver()); })},
    {"cuLibraryLoadData", entry(load)},
    {"cuOccupancyMaxActiveBlocksPerMultiprocessor", entry([](int* out) { return give(out, 2); })},
    {"cuOccupancyMaxActiveClusters", entry([](int* out, CUfunction, const CUlaunchConfig* config) {
       return give(out, config->gridDimX <= mock_driver().largest_cluster ? 7 : 0);
     })},
    {"cuPointerGetAttribute", entry([](int* out) { return give(out, 0); })},
    {"cuStreamGetCtx",
     entry([](CUstream, CUcontext* out) { return give(out, mock_stream_context()); })},
    {"cuThreadExchangeStreamCaptureMode", entry([](CUstreamCaptureMode* mode) {
       return give(mode, std::exchange(capture_mode, *mode));
     })},
};

}  // namespace
}  // namespace rowjit::testing

using rowjit::testing::give;

CUresult cuInit(unsigned /*flags*/) {
  rowjit::testing::mock_driver().is_initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  return give(version, rowjit::testing::pretended("MOCK_DRIVER_VERSION", 13000));
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return give(context, rowjit::testing::mock_current_context());
}

CUresult cuGetErrorName(CUresult /*error*/, const char** name) { return give(name, "MOCK_ERROR"); }

CUresult cuGetErrorString(CUresult /*error*/, const char** text) {
  return give(text, "mock error");
}

CUresult cuGetProcAddress(const char* name, void** address, int /*version*/, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*status*/) {
  const auto found = rowjit::testing::functions.find(name);
  return give(address, found != rowjit::testing::functions.end() ? found->second : nullptr);
}
