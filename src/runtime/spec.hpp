// A request in resolved form: small, comparable, and made without allocating.
#pragma once

#include <algorithm>
#include <cstddef>

#include "codegen/generator.hpp"
#include "jit/nvrtc.hpp"
#include "ops/catalog/catalog.hpp"
#include "plan/planner.hpp"
#include "plan/ranges.hpp"
#include "rowjit/request.hpp"
#include "support/hashing.hpp"

namespace rowjit::detail {

struct CallSpec;

struct Spec {
  const Operation* operation;
  Signature signature;
  Problem problem;
  bool names_target = false;  // if not, each GPU runs the kernel for its own

  static Spec of(const Request& request);
  static Spec of(const Operation& operation, const Binding& binding);

  CallSpec call() const;
  std::vector<std::string> strided_names() const;

  // The same for another architecture.
  Spec on(const Target& target) const;

  // That has another program, which the pins were not chosen for.
  Spec in_special_case(int number) const;

  Schedule schedule() const { return {operation->program(signature), problem.cols}; }

  bool operator==(const Spec&) const = default;
};

// The parts of a Spec in which calls can differ.
struct CallSpec {
  const Operation* operation;
  Signature signature;
  std::int64_t cols;
  Alignment alignment;
  Regime regime;
  bool batch_invariant = false;
  std::int64_t least_cols = 0;
  OperandSet strided{};

  static CallSpec of(const Operation& operation, const Binding& binding);

  // For the call that this is of.
  CallSpec invariant(const Binding& binding) const;

  // The lengths that share a kernel with this one. It is alone if no kernel can serve a range.
  ColumnRange range() const;

  // For those lengths, with so many rows.
  CallSpec in_range(std::int64_t rows) const;

  Spec whole() const;
  std::size_t hash() const {
    return hash_of(reinterpret_cast<std::uintptr_t>(operation), signature.hash(), cols, alignment,
                   regime);
  }
  bool operator==(const CallSpec&) const = default;
};

struct SpecHash {
  std::size_t operator()(const Spec& spec) const;
};

// Whether a kernel can serve this call's range, if it has one.
bool has_kernel(const CallSpec& call);

// Whether a plan with slabs would take the call's strided matrices. Any other is slower than a
// copy.
bool is_read_across(const Operation& operation, const Given& given);

std::size_t scratch_bytes(const Operation& operation, const Given& given);

// What follows from a Spec short of compiling.
struct Blueprint {
  explicit Blueprint(const Spec& spec);

  CompileJob compile_job() const;
  int largest_cluster() const {
    return std::max(plan.cluster, plan_of(companion.has_value()).cluster);
  }
  const KernelPlan& plan_of(bool is_companion) const {
    return is_companion ? companion->plan : plan;
  }

  Spec spec;
  Schedule schedule;
  KernelPlan plan;
  std::optional<Companion> companion;
  KernelSource source;
  int dynamic_shared_bytes;
  int companion_shared_bytes;
};

}  // namespace rowjit::detail
