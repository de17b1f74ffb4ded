// A Runtime's memory cache. One kernel compiles once, and different kernels compile at the same
// time.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "runtime/compiled_kernel.hpp"
#include "support/growing_table.hpp"

namespace rowjit::detail {

class KernelStore {
 public:
  explicit KernelStore(const RuntimeOptions& options);

  static KernelStore& of(const Runtime& runtime) { return *runtime.store_; }

  // The reference lasts as long as the store.
  const std::shared_ptr<const CompiledKernel>& get(const Spec& spec);

  // Checks a call, finds the kernel that suits it and queues that.
  void run(const Operation& operation, const Given& given, Stream stream);

  bool dependent_launch() const { return dependent_launch_; }

 private:
  struct Slot {
    std::mutex compiling;
    std::shared_ptr<const CompiledKernel> kernel;
  };

  Slot& slot_for(const Spec& spec);

  std::shared_ptr<const Compiler> compiler_;
  bool dependent_launch_;
  std::mutex mutex_;
  std::unordered_map<Spec, Slot, SpecHash> slots_;

  // Spares a warm call the locks above, and the comparing of a whole Spec.
  GrowingTable<CallSpec, const CompiledKernel*> called_;
};

}  // namespace rowjit::detail
