#include "runtime/driver.hpp"

#include "jit/nvrtc.hpp"

namespace rowjit::detail {
namespace {

// Within a major version, any driver runs any cubin.
void require_driver_for(const Nvrtc& nvrtc) {
  const int version = DriverLibrary::version();
  if (version / 1000 < nvrtc.major_version()) {
    fail(ErrorKind::unavailable,
         "the driver supports CUDA {}, but kernels from NVRTC {} need one that supports {}.0",
         cuda_version_text(version), nvrtc.info().version, nvrtc.major_version());
  }
}

// The context stays retained, as the runtime API leaves it.
CUcontext primary_context_holding(const Driver& driver, const void* data) {
  int device = 0;
  if (driver.cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   reinterpret_cast<CUdeviceptr>(data)) != CUDA_SUCCESS) {
    reject("this thread has no CUDA context, and the tensors are not in the memory of a GPU");
  }
  CUcontext context = nullptr;
  driver.check(driver.cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
  return context;
}

}  // namespace

const Driver& Driver::instance() {
  // Never destroyed: other threads may still launch while the process exits.
  static const auto* const driver = [] {
    require_driver_for(Nvrtc::instance());
    return new Driver;
  }();
  return *driver;
}

int Driver::count_devices() const {
  int count = 0;
  check(cuDeviceGetCount(&count), "cuDeviceGetCount");
  return count;
}

StreamScope::StreamScope(const Driver& driver, Stream stream, const void* data) : driver_(driver) {
  driver.check(driver.cuCtxGetCurrent(&before_), "cuCtxGetCurrent");
  if (!is_default(stream)) {
    driver.check(driver.cuStreamGetCtx(stream, &during_), "cuStreamGetCtx");
  } else {
    during_ = before_ != nullptr ? before_ : primary_context_holding(driver, data);
  }
  if (during_ != before_) driver.check(driver.cuCtxSetCurrent(during_), "cuCtxSetCurrent");
}

CUdevice StreamScope::device() const {
  if (driver_.device_count == 1) return 0;
  CUdevice device = 0;
  driver_.check(driver_.cuCtxGetDevice(&device), "cuCtxGetDevice");
  return device;
}

}  // namespace rowjit::detail
