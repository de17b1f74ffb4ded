#include "runtime/launcher.hpp"

#include <algorithm>
#include <utility>

#include "runtime/tuned_plan.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

// For a thread that has no context: any tensor's memory tells which GPU is meant.
const void* some_memory(const Binding& binding) {
  const auto operands = binding.operands();
  const auto is_there = [&](const BoundOperand& bound) {
    return bound.data != nullptr && (binding.rows() > 0 || is_summed(*bound.operand));
  };
  const auto found = std::ranges::find_if(operands, is_there);
  return found != operands.end() ? found->data : nullptr;
}

}  // namespace

Launcher::Launcher(const Spec& spec, std::shared_ptr<const Services> services,
                   std::shared_ptr<const Launcher> unnamed)
    : spec_(spec), services_(std::move(services)), unnamed_(std::move(unnamed)) {}

const CompiledKernel& Launcher::compiled() const {
  const Target& target = spec_.names_target ? *spec_.problem.target : current_target();
  const std::lock_guard lock(mutex_);
  return default_for(target);
}

void Launcher::compile_for(const Target& target, const std::string& gpu) const {
  const std::lock_guard lock(mutex_);
  default_for(target);
  tuned_for(target, gpu);
}

void Launcher::launch(const Binding& binding, Alignment alignment, Stream stream) const {
  if (binding.is_idle()) return;
  if (const int number = binding.signature().special_case; number != spec_.signature.special_case) {
    return special_case(number, alignment).launch(binding, alignment, stream);
  }
  const auto queue = [&](const LoadedKernel& loaded) {
    if (alignment > spec_.problem.alignment) loaded.kernel().require_alignment(binding);
    loaded.queue(binding, stream, services_->settings.dependent_launch);
  };
  const Driver& driver = Driver::instance();
  const LoadedKernel* const common = in_any_context_.load();
  // A loaded kernel runs in its stream's context, so with one GPU that need not be made current.
  if (driver.device_count == 1 && !is_default(stream)) {
    if (common != nullptr) return queue(*common);
    if (const auto* own = in_context_.find(driver.id_of(driver.context_of(stream))))
      return queue(**own);
  }
  const StreamScope scope(driver, stream, some_memory(binding));
  queue(common != nullptr ? *common : loaded_in(driver, scope.context()));
}

const Launcher& Launcher::special_case(int number, Alignment alignment) const {
  // Only a Kernel's call comes here, since a Runtime finds the special case at once.
  const std::lock_guard lock(mutex_);
  std::unique_ptr<const Launcher>& launcher = special_cases_[{number, alignment}];
  if (!launcher) {
    Spec spec = spec_.in_special_case(number);
    spec.problem.alignment = std::max(spec.problem.alignment, alignment);
    launcher = std::make_unique<const Launcher>(spec, services_);
  }
  return *launcher;
}

const LoadedKernel& Launcher::loaded_in(const Driver& driver, CUcontext context) const {
  const ContextId id = driver.id_of(context);
  if (const auto* known = in_context_.find(id)) return **known;
  const std::lock_guard lock(mutex_);
  return *in_context_.get(id, [&] {
    const CUdevice device = driver.current_device();
    const Target& target =
        target_on(driver, device, spec_.names_target ? spec_.problem.target : nullptr);
    if (unnamed_ && &target == &target_on(driver, device)) {
      const LoadedKernel* shared = &unnamed_->loaded_in(driver, context);
      in_any_context_.store(unnamed_->in_any_context_.load());
      return shared;
    }
    loaded_.push_back(std::make_unique<const LoadedKernel>(choose_for(target, driver, device)));
    const LoadedKernel* chosen = loaded_.back().get();
    if (driver.device_count == 1 && chosen->suits_any_context() && !has_lacked_room_)
      in_any_context_.store(chosen);
    return chosen;
  });
}

const CompiledKernel& Launcher::default_for(const Target& target) const {
  const Spec spec = spec_.on(target);
  const auto [known, is_new] = defaults_.try_emplace(&target, spec, *services_);
  if (is_new) services_->record(spec);
  return known->second;
}

const std::optional<Launcher::Tuned>& Launcher::tuned_for(const Target& target,
                                                          const std::string& gpu) const {
  const auto [known, is_new] = tuned_.try_emplace({&target, gpu});
  std::optional<Tuned>& tuned = known->second;
  Spec spec = spec_.on(target);
  if (!is_new || !can_be_tuned(spec)) return tuned;
  for (const std::filesystem::path& dir : services_->compiler.disk().folders()) {
    const TuningFile file(dir, gpu, tuning_subject(spec));
    try {
      spec.problem.choices =
          file.read(services_->settings.cache.trusts_others).value_or(PlanChoices{});
      if (spec.problem.choices == PlanChoices{}) continue;
      tuned = Tuned{file.path(), CompiledKernel(spec, *services_)};
      services_->record(spec_.on(target));
    } catch (const Error& error) {
      warn_of_unused(file.path(), error);
    }
    break;
  }
  return tuned;
}

void Launcher::warn_of_unused(const std::filesystem::path& tuning_file, const Error& cause) const {
  services_->reporter.warn(
      formatted("using the default plan, not {}: {}", tuning_file.string(), cause.what()));
}

LoadedKernel Launcher::choose_for(const Target& target, const Driver& driver,
                                  CUdevice device) const {
  const RelaxedCapture relaxed(driver);
  std::optional<LoadedKernel> tuned = load_tuned(target, driver, device);
  LoadedKernel chosen = tuned ? std::move(*tuned) : load(default_for(target), driver, device);
  const Blueprint& blueprint = chosen.kernel().blueprint();
  services_->reporter.log(
      "GPU {} runs {}, for {}, with {} of {} to a row{}", device, blueprint.source.description,
      target.name, counted(blueprint.plan.cluster, "block"),
      counted(blueprint.plan.threads_per_row, "thread"), tuned ? ", as tuned" : "");
  return chosen;
}

std::optional<LoadedKernel> Launcher::load_tuned(const Target& target, const Driver& driver,
                                                 CUdevice device) const {
  const std::optional<Tuned>& tuned = tuned_for(target, driver.model(device));
  if (!tuned) return std::nullopt;
  try {
    return load(tuned->kernel, driver, device);
  } catch (const Error& error) {
    warn_of_unused(tuned->file, error);
    return std::nullopt;
  }
}

LoadedKernel Launcher::load(const CompiledKernel& kernel, const Driver& driver,
                            CUdevice device) const {
  LoadedKernel loaded(kernel, driver, device);
  if (loaded.can_run()) return loaded;
  has_lacked_room_ = true;

  const Blueprint& blueprint = kernel.blueprint();
  const std::string trouble =
      formatted("{}: a context with {} of GPU {} cannot schedule a cluster of {}",
                blueprint.source.description, counted(driver.current_sm_count(), "SM"), device,
                blueprint.largest_cluster());
  const std::optional<Spec> smaller = kernel.fallback();
  if (!smaller) {
    fail(ErrorKind::unavailable, "{}{}", trouble,
         blueprint.spec.problem.choices.cluster ? ", which is pinned" : "");
  }
  services_->reporter.warn(formatted("{}; trying {}", trouble, smaller->problem.max_cluster));
  return load(CompiledKernel(*smaller, *services_), driver, device);
}

}  // namespace rowjit::detail
