// Has a Runtime do ahead of time all that the first calls of a manifest's kernels would.
#include <algorithm>

#include "deploy/coverage.hpp"
#include "deploy/manifest.hpp"
#include "runtime/kernel_store.hpp"
#include "support/parallel.hpp"

namespace rowjit {
namespace detail {
namespace {

// A manifest that names this GPU's target may serve a mixed fleet, whose other entries need not
// have been precompiled for it. One that does not was written for another GPU, and all of it
// counts.
std::vector<KernelChoice> kernels_for(const Target& target, std::vector<KernelChoice> kernels) {
  const auto names_it = [&](const KernelChoice& kernel) {
    return !kernel.request.arch.empty() && &find_target(kernel.request.arch) == &target;
  };
  if (std::ranges::any_of(kernels, names_it)) {
    std::erase_if(kernels, [&](const KernelChoice& kernel) {
      return !kernel.request.arch.empty() && !names_it(kernel);
    });
  }
  for (KernelChoice& kernel : kernels) kernel.request.arch = target.name;
  return kernels;
}

// Calls name no target, and a request that names the GPU's own shares their kernel.
std::shared_ptr<const Launcher> launcher_of_calls(KernelStore& store, Spec spec) {
  spec.names_target = false;
  return store.launcher_for(spec);
}

void load_manifest(KernelStore& store, const std::filesystem::path& manifest) {
  const std::vector<KernelChoice> listed = read_manifest(manifest);
  const Driver& driver = Driver::instance();
  const StreamScope scope(driver, nullptr, nullptr);
  const CUdevice device = driver.current_device();
  const Target& target = target_on(driver, device);
  const std::string gpu = driver.model(device);
  const auto variants = variants_of(kernels_for(target, listed), store.services().settings);

  in_parallel(variants.size(), core_count(), [&](std::size_t item, std::size_t /*worker*/) {
    const Variant& variant = variants[item];
    naming_origin(variant.origin,
                  [&] { launcher_of_calls(store, variant.spec)->compile_for(target, gpu); });
  });
  // On this thread, because a green context may be current on only one.
  for (const Variant& variant : variants) {
    naming_origin(variant.origin, [&] {
      launcher_of_calls(store, variant.spec)->loaded_in(driver, scope.context());
      if (variant.spec.problem.choices == PlanChoices{}) store.offer_to_calls(variant.spec.call());
    });
  }
}

}  // namespace
}  // namespace detail

void Runtime::warm_up(const std::filesystem::path& manifest) const {
  detail::load_manifest(*store_, manifest);
}

}  // namespace rowjit
