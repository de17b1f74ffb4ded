#include <algorithm>
#include <list>

#include "cli/commands.hpp"
#include "cli/npy.hpp"
#include "cli/print.hpp"
#include "cli/run_call.hpp"
#include "gpu/gpu.hpp"
#include "support/files.hpp"
#include "support/leftovers.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

namespace fs = std::filesystem;
using Tensor = RunCall::Tensor;

void summarize(const Tensor& tensor) {
  const std::int64_t count = tensor.host.size();
  double total = 0;
  for (std::int64_t i = 0; i < count; ++i) total += tensor.host.at(i);
  print("{}: {} {}{}{}\n", tensor.file.string(), name_of(tensor.host.dtype),
        detail::shape_text(tensor.host.shape),
        is_saved_as_float32(tensor.host.dtype) ? " saved as float32" : "",
        count == 0 ? "" : formatted(", mean {:.7g}", total / static_cast<double>(count)));
}

void run_on_cpu(RunCall& call) {
  print(stderr, "running {} on the CPU interpreter; no kernel is launched\n", call.name());
  interpret(call.request().op, call.host_arguments());
}

void run_on(const Gpu& gpu, RunCall& call) {
  std::map<const Tensor*, DeviceMemory> memory;
  auto arguments = call.arguments_at([&](Tensor& tensor) {
    const std::span bytes(tensor.host.bytes);
    std::byte* data = (memory[&tensor] = gpu.allocate(bytes.size())).get();
    if (tensor.role == Role::output && tensor.source.empty()) std::ranges::fill(bytes, poison);
    gpu.upload(data, bytes);
    return data;
  });
  const DeviceMemory scratch = add_scratch(gpu, call.request().op, arguments);
  const Kernel kernel = default_runtime().kernel(call.request());
  print(stderr, "running {} on {}; the kernel {}\n", call.name(), gpu.name(),
        kernel.from_disk() ? "came from the cache" : "was compiled");
  kernel.launch(arguments, gpu.stream());
  for (auto& [name, tensor] : call.tensors()) {
    if (tensor.role == Role::output) gpu.download(tensor.host.bytes, memory[&tensor].get());
  }
}

// No output takes its name until all are whole.
void write_outputs(RunCall& call, const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) detail::fail(ErrorKind::io, "cannot create {}: {}", folder.string(), error.message());
  std::list<detail::PendingFile> files;
  for (const auto& [name, tensor] : call.tensors()) {
    if (tensor.role == Role::output)
      files.emplace_back(detail::behind_links(tensor.file), encode_npy(tensor.host));
  }
  {
    const detail::Leftovers holds_off_signals;
    for (detail::PendingFile& file : files) file.commit();
  }
  for (const auto& [name, tensor] : call.tensors()) {
    if (tensor.role == Role::output) summarize(tensor);
  }
}

bool check_outputs(RunCall& call) {
  bool passed = true;
  for (const OutputCheck& result : check(call.request().op, call.host_arguments())) {
    if (result.mismatches == 0) {
      print("check passed: {} matches float64 in all {}; the largest error is {:.3g}\n",
            result.name, detail::counted(result.elements, "element"), result.largest_error);
      if (result.unjudged > 0) {
        print(stderr,
              "note: {} of those could not be judged, because fp32 may make anything of them\n",
              result.unjudged);
      }
    } else {
      print(stderr, "rowjit: check failed: {}\n", describe_failure(result));
      passed = false;
    }
  }
  return passed;
}

std::unique_ptr<Gpu> open_gpu() {
  try {
    return std::make_unique<Gpu>();
  } catch (const Error& error) {
    detail::fail(error.kind(), "{}\n--device cpu runs the interpreter instead", error.what());
  }
}

}  // namespace

int run(const KernelOptions& kernel, const RunOptions& options) {
  index_of_name("device", options.device, {"cuda", "cpu"});
  RunCall call(kernel, options);
  if (options.device == "cpu") {
    run_on_cpu(call);
    if (options.check) {
      print(stderr, "note: the check uses this same interpreter, so it tests no kernel\n");
    }
  } else {
    run_on(*open_gpu(), call);
  }
  write_outputs(call, options.output_dir);
  return !options.check || check_outputs(call) ? 0 : 1;
}

}  // namespace rowjit::tools
