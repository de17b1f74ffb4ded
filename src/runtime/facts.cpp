#include "runtime/facts.hpp"

#include "ir/traversal.hpp"
#include "plan/ranges.hpp"
#include "plan/slab_planner.hpp"
#include "support/growing_table.hpp"

namespace rowjit::detail {
namespace {

// All that a program depends on.
struct ProgramKey {
  const Operation* operation;
  Signature signature;

  std::size_t hash() const {
    return hash_of(reinterpret_cast<std::uintptr_t>(operation), signature.hash());
  }
  bool operator==(const ProgramKey&) const = default;
};

}  // namespace

ProgramFacts::ProgramFacts(const Program& program)
    : sums(sum_counts_of(program)),
      is_plain(detail::is_plain(program)),
      least_ranged_cols(detail::least_ranged_cols(program)),
      most_cols_in_slabs(detail::most_cols_in_slabs(program)) {}

const ProgramFacts& ProgramFacts::of(const Operation& operation, Signature signature) {
  // Never destroyed: other threads may still ask while the process exits.
  static auto& known = *new GrowingTable<ProgramKey, ProgramFacts>;
  return known.get({&operation, signature},
                   [&] { return ProgramFacts(operation.program(signature)); });
}

}  // namespace rowjit::detail
