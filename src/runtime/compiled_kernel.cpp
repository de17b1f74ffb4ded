#include "runtime/compiled_kernel.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "plan/alignment.hpp"
#include "runtime/sequence.hpp"
#include "runtime/tuning_file.hpp"

namespace rowjit::detail {
namespace {

constexpr int largest_portable_cluster = 8;
constexpr int most_replans = fencing_replans + 4;

// A captured graph may outlive every handle to a kernel, so a cubin stays loaded for the life of
// the process. It is loaded once, however many Runtimes ask for it.
CUkernel load(const Driver& driver, const std::string& cubin, const std::string& entry) {
  static std::mutex mutex;
  static auto& loaded = *new std::map<std::string, CUlibrary>;
  const std::lock_guard lock(mutex);
  auto& [image, library] = *loaded.try_emplace(cubin, nullptr).first;
  if (library == nullptr) {
    driver.check(
        driver.cuLibraryLoadData(&library, image.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
        "cuLibraryLoadData");
  }
  CUkernel kernel = nullptr;
  driver.check(driver.cuLibraryGetKernel(&kernel, library, entry.c_str()), "cuLibraryGetKernel");
  return kernel;
}

// With lazy loading, this is what brings the code onto the device.
CUfunction function_of(const Driver& driver, CUkernel kernel) {
  CUfunction function = nullptr;
  driver.check(driver.cuKernelGetFunction(&function, kernel), "cuKernelGetFunction");
  return function;
}

int attribute_of(const Driver& driver, CUdevice device, CUdevice_attribute which) {
  int value = 0;
  driver.check(driver.cuDeviceGetAttribute(&value, which, device), "cuDeviceGetAttribute");
  return value;
}

std::string model_of(const Driver& driver, CUdevice device) {
  std::array<char, 256> name{};
  driver.check(driver.cuDeviceGetName(name.data(), name.size() - 1, device), "cuDeviceGetName");
  return name.data();
}

// The cluster's size is compiled into the kernel, so a launch needs no attribute.
CUlaunchConfig config_of(const Launch& launch, Stream stream) {
  CUlaunchConfig config{};
  config.gridDimX = launch.blocks;
  config.blockDimX = launch.threads;
  config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1;
  config.sharedMemBytes = launch.shared_bytes;
  config.hStream = stream;
  return config;
}

// Safe for any of rowjit's kernels, because each waits for the one before it by itself.
CUlaunchAttribute dependent_launch{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                   .pad = {},
                                   .value = {.programmaticStreamSerializationAllowed = 1}};

// For a thread that has no context: any tensor's memory tells which GPU is meant.
const void* some_memory(const Binding& binding) {
  const auto operands = binding.operands();
  if (binding.rows() > 0) return operands.front().data;
  const auto is_there = [](const BoundOperand& bound) {
    return bound.data != nullptr && !varies_by_row(bound.operand->extent);
  };
  return std::ranges::find_if(operands, is_there)->data;
}

void require_signature(const Operation& operation, Signature call, Signature kernel) {
  for (std::size_t i = 0; call != kernel && i < operation.operands.size(); ++i) {
    const auto given = call[i];
    const auto wanted = kernel[i];
    if (operation.operands[i].is_compiled && call.compiled_number != kernel.compiled_number) {
      reject("{}: {} is {} in this call, but {} in this kernel", operation.name,
             operation.operands[i].name, call.compiled_number, kernel.compiled_number);
    }
    if (given != wanted) {
      reject("{}: {} is {} in this call, but {} in this kernel", operation.name,
             operation.operands[i].name, given ? name_of(*given) : "absent",
             wanted ? name_of(*wanted) : "absent");
    }
  }
}

void require_target(const Driver& driver, CUdevice device, const Target& target) {
  const int major = attribute_of(driver, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  const int minor = attribute_of(driver, device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  if (10 * major + minor != target.compute_capability) {
    fail(ErrorKind::unavailable, "GPU {} has compute capability {}.{}; kernels for {} need {}.{}",
         device, major, minor, target.name, target.compute_capability / 10,
         target.compute_capability % 10);
  }
}

}  // namespace

CompiledKernel::CompiledKernel(const Spec& spec, std::shared_ptr<const Compiler> compiler)
    : compiler_(std::move(compiler)), blueprint_(spec), compiled_(compiler_->compile(blueprint_)) {
  // The planner can only estimate what ptxas will need. A plan with pins is the caller's affair.
  Spec roomier = spec;
  while (binary().resources.spill_bytes > 0 && spec.problem.choices == PlanChoices{} &&
         ++roomier.problem.spills <= most_replans) {
    Blueprint next(roomier);
    if (next.source.text == blueprint_.source.text) continue;
    blueprint_ = std::move(next);
    compiled_ = compiler_->compile(blueprint_);
  }
}

void CompiledKernel::require_fits(const CheckedCall& call) const {
  const Binding& binding = call.binding();
  const Spec& spec = blueprint_.spec;
  const Operation& operation = *spec.operation;
  require_signature(operation, binding.signature(), spec.signature);
  if (binding.cols() != spec.problem.cols) {
    reject("{}: {} has {} columns, but this kernel takes {}", operation.name,
           operation.operands[0].name, binding.cols(), spec.problem.cols);
  }
  if (call.spec().alignment <= blueprint_.plan.alignment) return;
  // The kernel's vectors may be narrower than those for which the call's class was found.
  const Alignment alignment = alignment_of(binding, blueprint_.plan.vector_width);
  if (binding.rows() != 0 && alignment > blueprint_.plan.alignment) {
    reject(
        "{0}: these tensors are {1}, but this kernel takes {2} ones; request a kernel with "
        "alignment {1}",
        operation.name, name_of(alignment), name_of(blueprint_.plan.alignment));
  }
}

void CompiledKernel::launch(const Binding& binding, Stream stream, bool is_dependent) const {
  if (binding.is_idle()) return;
  const Driver& driver = Driver::instance();
  // A loaded kernel runs in its stream's context, so with one GPU there is nothing to ask.
  if (driver.device_count == 1 && !is_default(stream)) {
    if (const CompiledKernel* kernel = runnable_[0].load()) {
      return kernel->queue(driver, 0, binding, stream, is_dependent);
    }
  }
  const StreamScope scope(driver, stream, some_memory(binding));
  const CUdevice device = scope.device();
  runnable_on(driver, device).queue(driver, device, binding, stream, is_dependent);
}

void CompiledKernel::queue(const Driver& driver, CUdevice device, const Binding& binding,
                           Stream stream, bool is_dependent) const {
  const auto queue_one = [&](const Launch& launch, void** parameters) {
    CUlaunchConfig config = config_of(launch, stream);
    // A later launch of the call follows one of rowjit's own, so it costs no other kernel anything.
    if (std::exchange(is_dependent, true)) {
      config.attrs = &dependent_launch;
      config.numAttrs = 1;
    }
    CUkernel handle = handles_[static_cast<std::size_t>(launch.step)];
    driver.check(
        driver.cuLaunchKernelEx(&config, reinterpret_cast<CUfunction>(handle), parameters, nullptr),
        "cuLaunchKernelEx");
  };
  for_each_launch(blueprint_, binding, resident_clusters_[device], queue_one);
}

const CompiledKernel& CompiledKernel::runnable_on(const Driver& driver, CUdevice device) const {
  if (device < 0 || device >= max_devices) {
    fail(ErrorKind::unavailable, "GPU {} is past the limit of {} devices", device, max_devices);
  }
  std::atomic<const CompiledKernel*>& runnable = runnable_[device];
  if (const CompiledKernel* kernel = runnable.load()) return *kernel;
  const std::lock_guard lock(preparing_);
  if (runnable.load() == nullptr) runnable.store(&prepare(driver, device));
  return *runnable.load();
}

const CompiledKernel& CompiledKernel::prepare(const Driver& driver, CUdevice device) const {
  const RelaxedCapture relaxed(driver);
  Spec spec = blueprint_.spec;
  require_target(driver, device, *spec.problem.target);
  if (const CompiledKernel* tuned = tuned_for(driver, device)) return *tuned;
  for (const Step step : {Step::before_rows, Step::rows, Step::after_rows}) {
    const std::string& entry = entry_of(blueprint_.source, step);
    if (entry.empty()) continue;
    CUkernel& handle = handles_[static_cast<std::size_t>(step)];
    if (handle == nullptr) handle = load(driver, binary().cubin, entry);
    function_of(driver, handle);
  }
  resident_clusters_[device] = resident_clusters(driver, device);
  if (resident_clusters_[device] > 0) return *this;

  const int cluster = blueprint_.plan.cluster;
  const std::string trouble = formatted("{}: GPU {} cannot schedule a cluster of {}",
                                        blueprint_.source.description, device, cluster);
  if (spec.problem.choices.cluster) fail(ErrorKind::unavailable, "{}, which is pinned", trouble);
  if (cluster == 1) fail(ErrorKind::unavailable, "{}", trouble);
  spec.problem.max_cluster = cluster / 2;
  if (!smaller_) smaller_ = std::make_unique<const CompiledKernel>(spec, compiler_);
  compiler_->warn(formatted("{}; trying {}", trouble, smaller_->blueprint_.plan.cluster));
  return smaller_->runnable_on(driver, device);
}

const CompiledKernel* CompiledKernel::tuned_for(const Driver& driver, CUdevice device) const {
  Spec spec = blueprint_.spec;
  const bool is_fallback = spec.problem.max_cluster < spec.problem.target->max_cluster;
  if (spec.problem.choices != PlanChoices{} || is_fallback || compiler_->cache_dir() == nullptr) {
    return nullptr;
  }
  const TuningFile file(*compiler_->cache_dir(), model_of(driver, device), spec);
  try {
    spec.problem.choices = file.read().value_or(PlanChoices{});
    if (spec.problem.choices == PlanChoices{}) return nullptr;
    spec.problem.spills = 0;
    tuned_.push_back(std::make_unique<const CompiledKernel>(spec, compiler_));
    return &tuned_.back()->runnable_on(driver, device);
  } catch (const Error& error) {
    compiler_->warn(
        formatted("using the default plan, not {}: {}", file.path().string(), error.what()));
    return nullptr;
  }
}

int CompiledKernel::resident_clusters(const Driver& driver, CUdevice device) const {
  CUkernel handle = handles_[static_cast<std::size_t>(Step::rows)];
  const Launch launch = row_launch(blueprint_, blueprint_.plan.cluster);
  const auto set = [&](CUfunction_attribute attribute, int value) {
    driver.check(driver.cuKernelSetAttribute(attribute, value, handle, device),
                 "cuKernelSetAttribute");
  };
  if (launch.cluster > largest_portable_cluster)
    set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  if (launch.shared_bytes > 0)
    set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, blueprint_.dynamic_shared_bytes);

  CUfunction function = function_of(driver, handle);
  int count = 0;
  if (launch.cluster == 1) {
    driver.check(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                     &count, function, threads_per_block(blueprint_.plan), launch.shared_bytes),
                 "cuOccupancyMaxActiveBlocksPerMultiprocessor");
    return count * attribute_of(driver, device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  }
  const CUlaunchConfig config = config_of(launch, nullptr);
  const CUresult result = driver.cuOccupancyMaxActiveClusters(&count, function, &config);
  if (result == CUDA_ERROR_INVALID_CLUSTER_SIZE) return 0;
  driver.check(result, "cuOccupancyMaxActiveClusters");
  return count;
}

}  // namespace rowjit::detail
