// A program repeats a few layouts of calls, on ever different memory. So the checks of recent
// layouts are kept, and a call that has one of them only needs its addresses checked.
#pragma once

#include <memory>
#include <optional>

#include "runtime/spec.hpp"

namespace rowjit::detail {

class CheckedCall {
 public:
  // Throws as Operation::bind does. The operation must never be destroyed.
  CheckedCall(const Operation& operation, const Given& given);
  CheckedCall(const CheckedCall&) = delete;
  CheckedCall& operator=(const CheckedCall&) = delete;

  const Binding& binding() const { return checked_->binding; }
  const CallSpec& spec() const { return checked_->spec; }

 private:
  struct Checked {
    Checked(const Operation& operation, const Given& given)
        : binding(operation.bind(given)), spec(CallSpec::of(operation, binding)) {}

    Binding binding;
    CallSpec spec;
  };

  // The last layout that came with a given hash. One call at a time has the use of it.
  struct Slot;
  struct Release {
    void operator()(Slot* slot) const;
  };

  // Null if another thread has the slot.
  static Slot* claim(std::uint64_t hash);

  std::unique_ptr<Slot, Release> slot_;
  std::optional<Checked> own_;  // for lack of a slot
  const Checked* checked_;
};

}  // namespace rowjit::detail
