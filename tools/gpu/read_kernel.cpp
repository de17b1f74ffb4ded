#include "gpu/read_kernel.hpp"

#include <array>

namespace rowjit::tools {
namespace {

constexpr std::uint64_t threads = 256;
constexpr std::uint64_t loads_per_thread = 4;

// Each thread folds its loads into one word. Storing that word if it has an unlikely value keeps
// the compiler from dropping them.
std::string read_ptx() {
  std::string loads;
  std::string folds;
  for (std::uint64_t i = 0; i < loads_per_thread; ++i) {
    loads += formatted(R"(
  add.u64 %index, %first, {0};
  min.u64 %index, %index, %last;
  mad.lo.u64 %address, %index, 16, %data;
  ld.global.v4.u32 {{%a{1}, %b{1}, %c{1}, %d{1}}}, [%address];)",
                       i * threads, i);
    folds += formatted(R"(
  lop3.b32 %word, %word, %a{0}, %b{0}, 0x96;
  lop3.b32 %word, %word, %c{0}, %d{0}, 0x96;)",
                       i);
  }
  return formatted(R"(.version 7.0
.target sm_80
.address_size 64
.visible .entry read_memory(.param .u64 data, .param .u64 last, .param .u64 sink) {{
  .reg .u64 %data, %last, %first, %index, %address;
  .reg .b32 %block, %thread, %word, %a<{0}>, %b<{0}>, %c<{0}>, %d<{0}>;
  .reg .pred %is_unlikely;
  ld.param.u64 %data, [data];
  ld.param.u64 %last, [last];
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %first, %thread;
  mad.wide.u32 %first, %block, {1}, %first;
  mov.b32 %word, 0;{2}{3}
  setp.eq.u32 %is_unlikely, %word, 0x9e3779b9;
  ld.param.u64 %address, [sink];
  @%is_unlikely st.global.u32 [%address], %word;
  ret;
}}
)",
                   loads_per_thread, threads * loads_per_thread, loads, folds);
}

}  // namespace

ReadKernel::ReadKernel(const Gpu& gpu) : gpu_(gpu), sink_(gpu.allocate(sizeof(std::uint32_t))) {
  check(cuModuleLoadData(&module_, read_ptx().c_str()), "cuModuleLoadData");
  check(cuModuleGetFunction(&function_, module_, "read_memory"), "cuModuleGetFunction");
}

ReadKernel::~ReadKernel() { cuModuleUnload(module_); }

void ReadKernel::launch(const void* data, std::size_t bytes) const {
  if (bytes < 16) return;
  std::uint64_t last_vector = bytes / 16 - 1;
  void* sink = sink_.get();
  std::array<void*, 3> parameters{&data, &last_vector, &sink};
  const auto blocks = static_cast<unsigned>(last_vector / (threads * loads_per_thread) + 1);
  check(cuLaunchKernel(function_, blocks, 1, 1, threads, 1, 1, 0, gpu_.stream(), parameters.data(),
                       nullptr),
        "cuLaunchKernel");
}

}  // namespace rowjit::tools
