#include "runtime/kernel_store.hpp"

#include "runtime/checked_call.hpp"
#include "runtime/tuned_plan.hpp"
#include "support/format.hpp"

namespace rowjit::detail {

KernelStore::KernelStore(std::shared_ptr<const Services> services)
    : services_(std::move(services)) {}

std::shared_ptr<const Launcher> KernelStore::launcher_for(Request request) {
  request.batch_invariant |= services_->settings.batch_invariant;
  return launcher_for(Spec::of(request));
}

void KernelStore::run(const Operation& operation, const Given& given, Stream stream) {
  const CheckedCall call(operation, given);
  const Binding& binding = call.binding();
  if (binding.is_idle()) return;
  const auto launch = [&](const CallSpec& spec) {
    const Launcher* const* known = called_.find(spec);
    (known != nullptr ? **known : choose(spec, binding.rows()))
        .launch(binding, spec.alignment, stream);
  };
  if (services_->settings.batch_invariant) return launch(call.spec().invariant(binding));
  launch(call.spec());
}

bool KernelStore::lacks(const Operation& operation, const Given& given) {
  const Settings& settings = services_->settings;
  if (!settings.cache_only) return false;
  const CheckedCall call(operation, given);
  const Binding& binding = call.binding();
  if (binding.is_idle()) return false;
  const CallSpec exact = settings.batch_invariant ? call.spec().invariant(binding) : call.spec();
  return lacked_.get(exact, [&] {
    const CallSpec ranged = widest_for(exact, binding.rows());
    if (is_cached(exact) || (ranged != exact && is_cached(ranged))) return false;
    const Spec spec = exact.whole().on(current_target());
    services_->record(spec);
    services_->reporter.warn(
        formatted("{}: this call goes a slower way, since the cache lacks its kernel. Add to the "
                  "manifest: {}",
                  operation.name, services_->manifests->entry_for(spec)));
    return true;
  });
}

const Launcher& KernelStore::offer_to_calls(const CallSpec& spec) {
  return *called_.get(spec, [&] { return launcher_for(spec.whole()).get(); });
}

const Launcher& KernelStore::choose(const CallSpec& exact, std::int64_t rows) {
  const Settings& settings = services_->settings;
  const CallSpec ranged = widest_for(exact, rows);
  if (ranged == exact) return offer_to_calls(exact);
  if (const Launcher* const* known = called_.find(ranged)) return **known;
  if (settings.cache_only) {
    const bool takes_range = (settings.width_ranges || !is_cached(exact)) && is_cached(ranged);
    return offer_to_calls(takes_range ? ranged : exact);
  }
  if (settings.width_ranges) return offer_to_calls(ranged);
  const bool takes_range = history_.is_changing(exact) && !is_cached(exact) && !is_tuned(exact);
  return offer_to_calls(takes_range ? ranged : exact);
}

CallSpec KernelStore::widest_for(const CallSpec& exact, std::int64_t rows) const {
  return services_->settings.width_ranges.value_or(true) ? exact.in_range(rows) : exact;
}

bool KernelStore::is_cached(const CallSpec& spec) const {
  return services_->compiler.has(Blueprint(spec.whole().on(current_target())).compile_job());
}

bool KernelStore::is_tuned(const CallSpec& call) const {
  return !tuning_files_of(call.whole().on(current_target()), services_->compiler.disk()).empty();
}

std::shared_ptr<const Launcher> KernelStore::launcher_for(Spec spec) {
  std::shared_ptr<const Launcher> unnamed;
  if (spec.names_target) {
    Spec any_gpu = spec;
    any_gpu.names_target = false;
    unnamed = launcher_for(any_gpu);
  } else {
    // Its launcher serves every target, so calls and requests must come to the same one.
    spec = spec.on(default_target());
  }
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const Launcher>& launcher = launchers_[spec];
  if (!launcher) launcher = std::make_shared<const Launcher>(spec, services_, std::move(unnamed));
  return launcher;
}

}  // namespace rowjit::detail
