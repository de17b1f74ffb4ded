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
      .largest_cluster = static_cast<unsigned>(pretended("MOCK_LARGEST_CLUSTER", 16)),
      .is_capturing = pretended("MOCK_CAPTURING", 0) != 0};
  return driver;
}

CUcontext mock_stream_context() { return reinterpret_cast<CUcontext>(&mock_driver().config); }
CUcontext mock_primary_context() { return reinterpret_cast<CUcontext>(&mock_driver().loads); }
CUcontext mock_green_context() { return reinterpret_cast<CUcontext>(&mock_driver().green_id); }
CUstream mock_green_stream() { return reinterpret_cast<CUstream>(&mock_driver().green_sms); }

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

CUcontext context_of(CUstream stream) {
  if (stream == nullptr) return mock_current_context();
  return stream == mock_green_stream() ? mock_green_context() : mock_stream_context();
}

unsigned sms_of(CUcontext context) {
  return context == mock_green_context() ? mock_driver().green_sms : mock_sms;
}

CUresult identify(CUcontext context, unsigned long long* id) {
  MockDriver& driver = mock_driver();
  ++driver.context_queries;
  if (context == mock_green_context()) return give(id, driver.green_id);
  return give(id, 2 * driver.current_device + (context == mock_primary_context() ? 1 : 2));
}

bool is_dependent(const CUlaunchConfig& config) {
  return std::ranges::any_of(std::span(config.attrs, config.numAttrs), [](const auto& attribute) {
    return attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
           attribute.value.programmaticStreamSerializationAllowed == 1;
  });
}

CUresult launch(const CUlaunchConfig* config, CUfunction, void** parameters, void**) {
  MockDriver& driver = mock_driver();
  CUcontext context = context_of(config->hStream);
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  const std::lock_guard lock(recording);
  driver.blocks_before = std::exchange(driver.config, *config).gridDimX;
  driver.launch_context = context;
  for (std::size_t i = 0; i < driver.parameter_count; ++i) {
    std::memcpy(&driver.parameters.at(i),
                static_cast<const char*>(parameters[i]) + driver.parameter_offsets.at(i),
                sizeof(void*));
  }
  ++driver.launches;
  driver.dependent_launches = driver.dependent_launches << 1 | (is_dependent(*config) ? 1 : 0);
  return CUDA_SUCCESS;
}

CUresult load(CUlibrary* library, const void* image) {
  const std::lock_guard lock(recording);
  ++mock_driver().loads;
  if (capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) ++mock_driver().loads_in_strict_capture_mode;
  if (std::memcmp(image, "\177ELF", 4) != 0) return CUDA_ERROR_INVALID_IMAGE;
  return give(library, reinterpret_cast<CUlibrary>(&mock_driver()));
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
    {"cuCtxGetDevResource", entry([](CUcontext context, CUdevResource* out) {
       return give(&out->sm.smCount, sms_of(context));
     })},
    {"cuCtxGetId", entry(identify)},
    {"cuDeviceGetAttribute", entry([](int* out, CUdevice_attribute which) {
       if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT) return give(out, mock_sms);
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
    {"cuKernelGetFunction", entry([] {
       ++mock_driver().function_loads;
       mock_driver().function_context = mock_current_context();
       return CUDA_SUCCESS;
     })},
    {"cuKernelSetAttribute", entry([] {
       ++mock_driver().large_cluster_permissions;
       return CUDA_SUCCESS;
     })},
    {"cuLaunchKernelEx", entry(launch)},
    {"cuLibraryGetKernel", entry([](void** out) { return give(out, &mock_driver()); })},
    {"cuLibraryLoadData", entry(load)},
    {"cuOccupancyMaxActiveBlocksPerMultiprocessor", entry([](int* out) { return give(out, 2); })},
    {"cuOccupancyMaxActiveClusters", entry([](int* out, CUfunction, const CUlaunchConfig* config) {
       const unsigned sms = sms_of(context_of(config->hStream));
       return give(out, config->gridDimX <= std::min(mock_driver().largest_cluster, sms) ? 7 : 0);
     })},
    {"cuPointerGetAttribute", entry([](int* out) { return give(out, 0); })},
    {"cuStreamGetCtx", entry([](CUstream stream, CUcontext* out) {
       ++mock_driver().context_queries;
       return give(out, context_of(stream));
     })},
    {"cuStreamIsCapturing", entry([](CUstream, CUstreamCaptureStatus* out) {
       return give(out, mock_driver().is_capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                   : CU_STREAM_CAPTURE_STATUS_NONE);
     })},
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

CUresult cuGetProcAddress(const char* name, void** address, int version, cuuint64_t /*flags*/,
                          CUdriverProcAddressQueryResult* /*status*/) {
  int supported = 0;
  cuDriverGetVersion(&supported);
  if (version > supported) return CUDA_ERROR_INVALID_VALUE;
  const auto found = rowjit::testing::functions.find(name);
  return give(address, found != rowjit::testing::functions.end() ? found->second : nullptr);
}
