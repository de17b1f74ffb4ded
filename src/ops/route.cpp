// The router of a mixture of experts: which k experts take each token, and with what weights.
#include <limits>

#include "call/operation.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

using Limits = std::numeric_limits<float>;

int count_of(const ProgramBuilder& p, std::string_view number) {
  return static_cast<int>(p.compiled_value(number).value());
}

// The scores of some of a row's logits, or of all.
Value score_in_row(ProgramBuilder& p, Value logits) {
  if (p.has("sigmoid")) return sigmoid(logits);
  const auto [max, sum] = row_max_sum_exp(p.input("logits"));
  return exp(logits - max) * (1 / sum);
}

// Renormalizing cancels the row's sum, so both come to a softmax of the winners alone.
bool is_softmax_of_winners(const ProgramBuilder& p) {
  return !p.has("sigmoid") && (p.has("score_after") || p.has("normalize"));
}

Value weights_of(ProgramBuilder& p, Value winners) {
  if (is_softmax_of_winners(p)) return softmax_of_winners(winners);
  const Value scores = score_in_row(p, winners);
  return p.has("normalize") ? scores / maximum(row_sum(scores), Limits::min()) : scores;
}

bool drops_groups(const ProgramBuilder& p) {
  return p.has("groups") && count_of(p, "top_groups") < count_of(p, "groups");
}

// What the experts are ranked by.
Value preference(ProgramBuilder& p) {
  // Scores rank as their logits do until something is added to them.
  const bool is_added_to = p.has("bias") || (drops_groups(p) && !p.has("group_max"));
  const Value logits = p.input("logits");
  const Value score = is_added_to && !p.has("score_after") ? score_in_row(p, logits) : logits;
  return p.has("bias") ? score + p.input("bias") : score;
}

Value within_best_groups(ProgramBuilder& p, Value preference) {
  const int groups = count_of(p, "groups");
  const Size group = Size::cols() / groups;
  const Value merit = p.has("group_max")
                          ? row_max(preference, group)
                          : row_sum(pick(preference, top(preference, 2, false, group)), Size(2));
  const Value best = top(merit.named("merit"), count_of(p, "top_groups"), false);
  const Value is_open = spread(scatter(p.constant(1), best, Size(groups)), group, Size::cols());
  // Even an expert at -inf must rank above those of a dropped group.
  return where(is_open, maximum(preference, Limits::lowest()), -Limits::infinity());
}

void define_route(ProgramBuilder& p) {
  const Value ranked = drops_groups(p) ? within_best_groups(p, preference(p)) : preference(p);
  Value experts = top(ranked, count_of(p, "k"), false);
  Value weights = times(weights_of(p, pick(p.input("logits"), experts)), p.optional_input("scale"));
  if (p.has("valid")) {
    weights = where(p.input("valid"), weights, 0);
    experts = where(p.input("valid"), experts, p.integer(-1));
  }
  p.output("weights", weights);
  p.output("experts", experts);
}

void define_route_backward(ProgramBuilder& p) {
  const Value logits = p.input("logits");
  const Value experts = p.input("experts");
  const Value winners = pick(logits, experts);
  const Value weights = weights_of(p, winners);
  const Value upstream = times(p.input("dweights"), p.optional_input("scale"));

  // The gradient of the logarithm of each winner's score.
  const bool sums_to_one = is_softmax_of_winners(p) || p.has("normalize");
  Value gradient = sums_to_one ? through_softmax(upstream, weights) : upstream * weights;
  if (p.has("sigmoid")) gradient = gradient * sigmoid(-winners);
  gradient = where(less(experts, p.integer(0)), 0, gradient);

  Value dlogits = scatter(gradient, experts, Size::cols(), true);
  if (!sums_to_one && !p.has("sigmoid")) {
    // Every logit is in the softmax's sum. Those of a padding row may be NaN.
    const Value total = row_sum(gradient);
    dlogits = dlogits - where(equal(total, p.constant(0)), 0, score_in_row(p, logits) * total);
  }
  p.output("dlogits", dlogits);
}

void require_enough_experts(const Operation& operation, std::int64_t cols, std::int64_t k) {
  require_enough_columns(operation.name, k, cols);
}

void require_whole_groups(const Operation& operation, std::int64_t cols,
                          const Signature& signature) {
  const std::optional<std::int64_t> groups = operation.compiled_number(signature, "groups");
  if (!groups) return;
  const std::optional<std::int64_t> kept = operation.compiled_number(signature, "top_groups");
  if (!kept) reject("route: groups needs top_groups");
  if (*kept > *groups) reject("route: top_groups is {}, but groups is {}", *kept, *groups);
  if (cols % *groups != 0)
    reject("route: groups is {}, which does not divide the row's {}", *groups,
           counted(cols, "column"));
  const std::int64_t size = cols / *groups;
  if (signature.k() > *kept * size) {
    reject("route: k is {}, but the best {} of {} have only {}", signature.k(),
           counted(*kept, "group"), *groups, counted(*kept * size, "expert"));
  }
  if (size == 1 && *kept < *groups && !operation.has(signature, "group_max"))
    reject("route: a group of 1 expert has no best two; set group_max, or take fewer groups");
}

Operand group_count(std::string name, std::string summary) {
  return usually_absent(
      with_range(0, max_winners, compiled_input(std::move(name), 0, std::move(summary))));
}

}  // namespace

std::vector<Operation> route_operations() {
  const Operand logits = tensor_input("logits", Extent::matrix, "a column for each expert");
  const Operand k = with_range(1, max_winners, compiled_input("k", 1, "how many experts win"));
  const std::vector<Operand> scoring{
      switch_input("sigmoid", "scores by sigmoid, and not by softmax"),
      switch_input("score_after", "chooses by the logits, and scores only the winners"),
      switch_input("normalize", "divides the winners' scores by their sum"),
      optional_number("scale", 1, "multiplies the weights, last")};
  Operand valid = with_dtype(DType::boolean, tensor_input("valid", Extent::per_row,
                                                          "false gives experts -1 and weights 0"));
  valid.dtypes = {DType::boolean};
  const Operand bias = usually_absent(
      tensor_input("bias", Extent::per_column, "added to the scores, for the choice only"));
  const std::vector<Operand> groups_and_results{
      group_count("groups", "how many equal groups the experts are in; 0 for none"),
      needing("groups", group_count("top_groups", "how many of them the winners may come from")),
      needing("groups",
              switch_input("group_max", "ranks a group by its best score, and not its best two")),
      usually_absent(valid),
      with_dtype(DType::f32, tensor_output("weights", Extent::per_winner, "of the winners")),
      with_dtype(DType::i64, tensor_output("experts", Extent::per_winner, "from the best down"))};

  Operation forward =
      differentiable({{"route", "the k best experts of each token, and their weights",
                       joined(joined({logits, k, bias}, scoring), groups_and_results)},
                      define_route});
  forward.gradients.erase("bias");
  forward.require_number_fit = require_enough_experts;
  forward.require_signature_fit = require_whole_groups;

  const std::vector<Operand> saved{
      logits, k,
      with_dtype(DType::i64,
                 tensor_input("experts", Extent::per_winner, "as the forward gave them")),
      with_dtype(DType::f32,
                 tensor_input("dweights", Extent::per_winner, "the gradient of weights"))};
  const Operand dlogits = tensor_output("dlogits", Extent::matrix, "the gradient of logits");
  Operation backward{{"route_backward", "the gradient of route, for the experts that it chose",
                      joined(joined(saved, scoring), {dlogits})},
                     define_route_backward};
  backward.require_number_fit = require_enough_experts;
  return {forward, backward};
}

}  // namespace rowjit::detail
