// A libcuda.so.1 that runs nothing. It records what it is asked, and plays GPUs that are hard to
// find.
#pragma once

#include <cuda.h>

#include <array>
#include <atomic>

namespace rowjit::testing {

constexpr const char* mock_gpu_name = "Mock H100 80GB/HBM3";
constexpr unsigned mock_sms = 100;

struct MockDriver {
  // A process starts with $MOCK_COMPUTE_CAPABILITY, $MOCK_LARGEST_CLUSTER and $MOCK_CAPTURING, if
  // they are set.
  // $MOCK_DEVICE_COUNT and $MOCK_DRIVER_VERSION hold throughout.
  int compute_capability = 90;
  unsigned largest_cluster = 16;
  bool is_capturing = false;
  CUdevice current_device = 0;  // of every context, so each device's have ids of their own

  // The green context's SMs, which limit its clusters too. Change its id to play a new context
  // that got the handle of a destroyed one.
  unsigned green_sms = 8;
  unsigned long long green_id = 1000;

  // What the last launch was. `parameters` has the first 8 bytes of as many as `parameter_count`.
  CUlaunchConfig config{};
  unsigned blocks_before = 0;  // of the launch before it
  CUcontext launch_context = nullptr;
  std::size_t parameter_count = 0;
  std::array<const void*, 65> parameters{};
  std::array<std::size_t, 65> parameter_offsets{};  // where in each those bytes start

  std::atomic<int> launches = 0;
  unsigned dependent_launches = 0;  // a bit for each launch, with the last one lowest
  std::atomic<int> context_queries = 0;
  int loads = 0;
  std::atomic<int> function_loads = 0;                // into a context
  std::atomic<CUcontext> function_context = nullptr;  // of the last of those
  int loads_in_strict_capture_mode = 0;
  std::atomic<int> large_cluster_permissions = 0;
  std::atomic<bool> is_initialized = false;
};

MockDriver& mock_driver();

// Every stream but the green one belongs to this one; the primary context is another.
CUcontext mock_stream_context();
CUcontext mock_primary_context();
CUcontext& mock_current_context();

CUcontext mock_green_context();
CUstream mock_green_stream();

}  // namespace rowjit::testing
