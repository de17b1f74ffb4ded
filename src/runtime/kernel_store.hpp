// What a Runtime holds: a Launcher for each kernel that it was asked for.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "runtime/launcher.hpp"
#include "runtime/width_history.hpp"
#include "support/growing_table.hpp"

namespace rowjit::detail {

class KernelStore {
 public:
  explicit KernelStore(std::shared_ptr<const Services> services);

  static KernelStore& of(const Runtime& runtime) { return *runtime.store_; }

  const Services& services() const { return *services_; }

  std::shared_ptr<const Launcher> launcher_for(Request request);
  std::shared_ptr<const Launcher> launcher_for(Spec spec);

  // Checks a call, finds the kernel that suits it and queues that.
  void run(const Operation& operation, const Given& given, Stream stream);

  // Whether cache-only mode would refuse this call, for a caller that has a slower way. A manifest
  // of an earlier release lists only the kernels of that way. Warns once for each kernel.
  bool lacks(const Operation& operation, const Given& given);

  // From now on, calls find this kernel before they think of another.
  const Launcher& offer_to_calls(const CallSpec& spec);

 private:
  // The kernel for a call's own length, or for its range.
  const Launcher& choose(const CallSpec& exact, std::int64_t rows);

  // The range that may stand in for a call's own length, or else that length.
  CallSpec widest_for(const CallSpec& exact, std::int64_t rows) const;

  bool is_cached(const CallSpec& spec) const;
  bool is_tuned(const CallSpec& call) const;

  std::shared_ptr<const Services> services_;
  std::mutex mutex_;
  std::unordered_map<Spec, std::shared_ptr<const Launcher>, SpecHash> launchers_;

  // Spares a warm call the lock above, and the comparing of a whole Spec.
  GrowingTable<CallSpec, const Launcher*> called_;
  GrowingTable<CallSpec, bool> lacked_;
  WidthHistory history_;
};

}  // namespace rowjit::detail
