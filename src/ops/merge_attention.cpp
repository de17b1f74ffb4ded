// Attention over two sets of keys, from the attention over each and the logsumexp of its scores.
#include <limits>
#include <numbers>

#include "call/operation.hpp"

namespace rowjit::detail {
namespace {

struct AttentionState {
  static constexpr double infinity = std::numeric_limits<double>::infinity();

  // For no keys, some attention kernels write -inf and others +inf.
  AttentionState(ProgramBuilder& p, const std::string& name)
      : values(p.input(name)),
        is_empty(
            equal(abs(p.input(name + "_lse")), p.constant(infinity)).named(name + "_is_empty")),
        lse(where(is_empty, -infinity, p.input(name + "_lse"))) {}

  Value mass_beside(Value peak, bool is_base2) const {
    return where(is_empty, 0, apply(is_base2 ? Function::exp2 : Function::exp, {lse - peak}));
  }

  // The values of an empty side may never have been written.
  Value weighted(Value share) const { return where(is_empty, 0, values) * share; }

  Value values;
  Value is_empty;
  Value lse;
};

void define_merge_attention(ProgramBuilder& p) {
  const bool is_base2 = p.has("base2");
  const AttentionState a(p, "a");
  const AttentionState b(p, "b");
  const Value peak = maximum(a.lse, b.lse).named("peak");
  const Value a_mass = a.mass_beside(peak, is_base2).named("a_mass");
  const Value b_mass = b.mass_beside(peak, is_base2).named("b_mass");
  // The larger mass is 1, unless both sides are empty.
  const Value total = maximum(a_mass + b_mass, 1).named("total");
  const Value inverse = 1 / total;
  const Value of_a = a.weighted((a_mass * inverse).named("a_share"));
  const Value of_b = b.weighted((b_mass * inverse).named("b_share"));
  p.output("y", of_a + of_b);
  p.output("lse", peak + (is_base2 ? log(total) * std::numbers::log2e : log(total)));
}

}  // namespace

std::vector<Operation> merge_attention_operations() {
  return {
      {{"merge_attention",
        "y = (a exp(a_lse) + b exp(b_lse)) / exp(lse), with lse = log(exp(a_lse) + exp(b_lse))",
        {tensor_input("a", Extent::matrix, "the attention over some keys, a row for each head"),
         row_input("a_lse", "the logsumexp of its scores; infinite if there were no keys"),
         tensor_input("b", Extent::matrix, "that over the others"), row_input("b_lse", "as a_lse"),
         switch_input("base2", "takes and gives logarithms to base 2"),
         tensor_output("y", Extent::matrix, "the attention over all"),
         usually_present(row_output("lse", "the logsumexp of all scores"))}},
       define_merge_attention}};
}

}  // namespace rowjit::detail
