// Cross entropy over a vocabulary that is cut into shards: statistics of each shard, their merge,
// and each shard's gradient. The formula is that of loss.cpp, without class weights.
#include <algorithm>

#include "ops/logits.hpp"
#include "support/arithmetic.hpp"

namespace rowjit::detail {
namespace {

Value is_ignored(ProgramBuilder& p) {
  const Value target = p.input("target");
  return equal(target, p.input("ignore_index")).named("is_ignored");
}

Value if_target_is_a_class(ProgramBuilder& p, Value value) {
  const Value target = p.input("target");
  return if_target_is_a_class(target, p.input("classes"), value);
}

// In the columns of one shard.
struct Shard {
  ProgramBuilder& p;
  const Value first = p.input("first_class");
  const Value target = (p.input("target") - first).named("own_target");
  const Value end = (p.input("classes") - first).named("own_classes");
  const Logits logits{p};

  Value unless_padding(Value value, double otherwise) const {
    return where(less(p.column_index(), end), value, otherwise);
  }
};

void statistics(ProgramBuilder& p) {
  const Shard shard{p};
  const Value ignored = is_ignored(p);
  p.skip_rows_where(ignored);
  const Value z = shard.logits.z();
  const auto [max, sum] = row_max_sum_exp(shard.unless_padding(z, -infinity));
  const Value picked = pick(z, shard.target);
  const Value below_end = where(less(shard.target, p.exact_column_count()), picked, 0);
  p.output("max", where(ignored, 0, max));
  p.output("sum", where(ignored, 0, sum));
  p.output("target_logit",
           where(ignored, 0, where(less(shard.target, p.integer(0)), 0, below_end)));
  p.output("logit_sum", where(ignored, 0, row_sum(shard.unless_padding(z, 0))));
}

// Here a row has a column for each shard.
void merge(ProgramBuilder& p) {
  const Value ignored = is_ignored(p);
  const Value max = row_max(p.input("max")).named("peak");
  const Value rescale = exp(p.input("max") - max);
  const Value sum = row_sum(p.input("sum") * rescale).named("exponentials");
  const Value log_sum = log(sum).named("log_sum");
  const Value lse = (max + log_sum).named("lse");
  Value loss = max - row_sum(p.input("target_logit")) + log_sum;
  if (const auto smoothing = p.optional_input("label_smoothing")) {
    const Value total = row_sum(p.input("logit_sum"));
    const Value on_all = (lse - total / p.input("classes")) * *smoothing;
    loss = loss * (1 - *smoothing) + on_all;
  }
  if (const auto z_loss = p.optional_input("z_loss")) loss = loss + *z_loss * lse * lse;
  p.output("loss", where(ignored, 0, if_target_is_a_class(p, loss)));
  p.output("merged_max", max);
  p.output("merged_sum", sum);
}

void gradient(ProgramBuilder& p) {
  const Shard shard{p};
  const Value ignored = is_ignored(p);
  p.skip_rows_where(ignored);
  const Value max = p.input("merged_max");
  const Value sum = p.input("merged_sum");
  const Value dloss =
      times(p.optional_input("dloss").value_or(p.constant(1)), shard.logits.scale());
  const Value upstream = if_target_is_a_class(p, dloss).named("upstream");
  Value share = upstream / sum;
  if (const auto z_loss = p.optional_input("z_loss"))
    share = share * ((max + log(sum)) * *z_loss * 2 + 1);
  const auto smoothing = p.optional_input("label_smoothing");
  const Value pull = smoothing ? upstream * (1 - *smoothing) : upstream;

  const Value on_target = where(equal(p.column_index(), shard.target), pull, 0);
  Value dz = exp(shard.logits.z() - max) * share.named("share") - on_target;
  if (smoothing) dz = dz - (upstream * *smoothing / p.input("classes")).named("spread");
  p.output("dx", where(ignored, 0, shard.unless_padding(shard.logits.through_cap(dz), 0)));
}

Operand count(std::string name, double least, double default_value, std::string summary) {
  return with_dtype(
      DType::i64,
      with_range(least, 0x1p53, scalar_input(std::move(name), default_value, std::move(summary))));
}

}  // namespace

std::vector<Operation> shard_loss_operations() {
  const double no_default = std::numeric_limits<double>::quiet_NaN();
  const std::vector<Operand> of_all =
      joined(target_operands(),
             {count("classes", 1, no_default, "in all shards; any later columns are padding")});
  const std::vector<Operand> of_shard = joined(
      joined({tensor_input("x", Extent::matrix, "the shard's logits")}, of_all),
      joined({count("first_class", 0, 0, "that of the shard's first column")}, logit_operands()));
  const auto gathered = [](const char* name) {
    return tensor_input(name, Extent::matrix, "a column for each shard");
  };
  std::vector<Operand> regularizers = regularizer_operands();
  const std::vector<Operand> of_gradient = joined(of_shard, regularizers);
  std::ranges::find(regularizers, "label_smoothing", &Operand::name)->needs = "logit_sum";

  return {
      {{"cross_entropy_shard", "statistics of one shard of a vocabulary",
        joined(of_shard,
               {row_output("max", "the largest logit"), row_output("sum", "of exp(logit - max)"),
                row_output("target_logit", "0 if another shard has the target"),
                usually_absent(row_output("logit_sum", "for label smoothing"))})},
       statistics},
      {{"cross_entropy_merge", "the loss, from the statistics of all shards",
        joined(joined({gathered("max"), gathered("sum"), gathered("target_logit"),
                       usually_absent(gathered("logit_sum"))},
                      joined(of_all, regularizers)),
               {row_output("loss", "NaN if the target is out of range"),
                row_output("merged_max", "for the backward"),
                row_output("merged_sum", "for the backward")})},
       merge},
      {{"cross_entropy_shard_backward", "the gradient of one shard",
        joined(of_gradient,
               {row_input("merged_max", "as the merge gave it"),
                row_input("merged_sum", "as the merge gave it"),
                usually_absent(shareable(row_input("dloss", "multiplies each row of dx"))),
                tensor_output("dx", Extent::matrix, "the gradient of x")})},
       gradient},
  };
}

}  // namespace rowjit::detail
