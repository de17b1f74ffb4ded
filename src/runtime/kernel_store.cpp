#include "runtime/kernel_store.hpp"

namespace rowjit::detail {

KernelStore::KernelStore(const RuntimeOptions& options)
    : compiler_(std::make_shared<const Compiler>(options)),
      dependent_launch_(options.dependent_launch) {}

const std::shared_ptr<const CompiledKernel>& KernelStore::get(const Spec& spec) {
  Slot& slot = slot_for(spec);
  const std::lock_guard lock(slot.compiling);
  if (!slot.kernel) slot.kernel = std::make_shared<const CompiledKernel>(spec, compiler_);
  return slot.kernel;
}

void KernelStore::run(const Operation& operation, const Given& given, Stream stream) {
  const CheckedCall call(operation, given);
  if (call.binding().is_idle()) return;
  const auto find = [&] { return get(call.spec().whole()).get(); };
  called_.get(call.spec(), find)->launch(call.binding(), stream, dependent_launch_);
}

KernelStore::Slot& KernelStore::slot_for(const Spec& spec) {
  const std::lock_guard lock(mutex_);
  return slots_[spec];
}

}  // namespace rowjit::detail
