#include "schedule/schedule.hpp"

#include <algorithm>

#include "common/catch.hpp"
#include "ops/catalog/catalog.hpp"
#include "rowjit/formula.hpp"

namespace rowjit::detail {
namespace {

using Indices = std::vector<std::size_t>;

constexpr std::size_t x = 0;
constexpr std::size_t z = 1;
constexpr std::size_t w = 2;

Schedule built_in(const std::string& op, const std::map<std::string, std::string>& options = {}) {
  const Operation& operation = find_operation(op);
  return {operation.program(operation.signature(DType::f32, options)), 256};
}

Schedule schedule_of(const std::string& body) {
  return built_in(Formula("in x[rows, cols], z[rows, cols], w[cols], t[rows]: i64\n" + body).op());
}

Indices operands_of(const Schedule& schedule, const std::vector<NodeId>& inputs) {
  Indices operands;
  for (const NodeId id : inputs)
    operands.push_back(schedule.program.nodes[id].as<action::Input>().operand);
  return operands;
}

std::vector<std::int64_t> widths_of(const Schedule& schedule) {
  std::vector<std::int64_t> widths;
  for (const Domain& domain : schedule.domains) widths.push_back(domain.cols);
  return widths;
}

std::string carried(const Schedule& schedule, std::size_t stage) {
  std::string names;
  for (const NodeId id : schedule.stages.at(stage).reductions) {
    names += std::string(schedule.program.nodes[id].reduction()->name.text) + " ";
  }
  return names;
}

TEST_CASE("independent reductions share a stage, and dependent ones do not") {
  const Schedule schedule = schedule_of("out y = sum(x - max(x)) + argmin(z)");
  REQUIRE(schedule.stages.size() == 2);
  CHECK(carried(schedule, 0) == "max argmin ");
  CHECK(carried(schedule, 1) == "sum ");
  CHECK(schedule.stages[0].sweeps.at(0).pass.results.size() == 3);
  CHECK(schedule.stages[0].sweeps.at(0).pass.invariants.empty());
  CHECK(schedule.stages[1].sweeps.at(0).pass.invariants.size() == 1);
  CHECK(schedule.epilogue.empty());
}

TEST_CASE("only what two passes read is read again") {
  const Schedule schedule = schedule_of("out y = x / sum(x) * z * w");
  CHECK(schedule.revisits_row());
  CHECK(operands_of(schedule, schedule.stages.at(0).sweeps.at(0).pass.reads.matrices) ==
        Indices{x});
  CHECK(schedule.stages.at(0).sweeps.at(0).pass.reads.per_column.empty());
  CHECK(operands_of(schedule, schedule.domains.at(0).reads.matrices) == Indices{x, z});
  CHECK(operands_of(schedule, schedule.domains.at(0).reads.per_column) == Indices{w});
  CHECK(operands_of(schedule, schedule.reread_matrices) == Indices{x});

  CHECK_FALSE(schedule_of("out y = sum(x) * max(z)").revisits_row());
  CHECK_FALSE(schedule_of("out y = x * z").revisits_row());
}

TEST_CASE("a pick goes out once its column is known, and is awaited if the row is overwritten") {
  const Schedule lone = schedule_of("out y = pick(x, t) + pick(z, argmax(x))");
  REQUIRE(lone.picks.size() == 2);
  CHECK(operands_of(lone, lone.inner_passes.at(lone.picks[0].at(0)).reads.matrices) == Indices{x});
  CHECK(operands_of(lone, lone.inner_passes.at(lone.picks[1].at(0)).reads.matrices) == Indices{z});
  CHECK(operands_of(lone, lone.domains.at(0).reads.matrices) == Indices{x});
  CHECK(lone.awaited_picks.empty());
  CHECK(schedule_of("out y = x / sum(x) - pick(x, t) - pick(w, t)").awaited_picks.size() == 1);
}

TEST_CASE("a product is kept unfused under a maximum, but not under a sum") {
  CHECK(std::ranges::count(schedule_of("out y = max(x * z + w)").program.nodes, true,
                           &Node::is_unfused) == 1);
  CHECK(
      std::ranges::none_of(schedule_of("out y = sum(x * z + w)").program.nodes, &Node::is_unfused));
}

TEST_CASE("sums over rows are sorted by when they are known") {
  const Schedule schedule = schedule_of("out a = mean_rows(x)\nout b = sum_rows(sum(z))");
  CHECK(schedule.early_sums.size() == 1);
  CHECK(schedule.late_sums.size() == 1);
  CHECK(schedule.column_sums.size() == 1);
  CHECK(operands_of(schedule, schedule.epilogue.at(0).pass.reads.matrices) == Indices{x});
  CHECK(schedule.has_totals());
  CHECK_FALSE(schedule_of("out y = x / rows").has_totals());
}

TEST_CASE("the maximum of a group takes no exchange of its own") {
  const Schedule schedule = built_in("quantized_rms_norm", {{"group_scale", "true"}});
  CHECK(schedule.stages.size() == 1);
  CHECK(schedule.kept.empty());
  CHECK(schedule.epilogue.at(0).pass.groups.size() == 1);
  CHECK(schedule.epilogue.at(0).outputs.size() == 2);
}

TEST_CASE("a row that is reduced whole and used in halves is loaded once, in halves") {
  for (const std::string parts :
       {"concat(n[cols / 2:], n[:cols / 2])", "interleave(n[1::2], n[0::2])"}) {
    const Schedule schedule = schedule_of("n = x / sum(x)\nout y = " + parts);
    CHECK(widths_of(schedule) == std::vector<std::int64_t>{128});
    CHECK(schedule.domains[0].reads.matrices.size() == (parts.starts_with("concat") ? 2 : 1));
    CHECK(schedule.inner_passes.empty());
    CHECK_FALSE(schedule.not_in_place.contains({4, x}));
  }
}

TEST_CASE("unequal parts are passes of their own, and some cannot be in place") {
  const Schedule kept = schedule_of("out y = concat(-x[:32], x[32:])");
  CHECK(widths_of(kept) == std::vector<std::int64_t>{224, 32});
  CHECK(kept.not_in_place.empty());
  CHECK(schedule_of("out y = concat(x[32:], x[:32])").not_in_place.contains({4, x}));
  CHECK(schedule_of("out y = pick(x, cols - 1 - col)").not_in_place.contains({4, x}));
}

TEST_CASE("the values of a top-k come with its columns") {
  const Schedule schedule = built_in("topk", {{"k", "5"}, {"softmax", "true"}});
  CHECK(widths_of(schedule) == std::vector<std::int64_t>{256, 5});
  CHECK(schedule.kept.size() == 1);
  CHECK(schedule.inner_passes.size() == 1);
  CHECK_FALSE(schedule.revisits_row());
  CHECK(built_in("topk_backward", {{"k", "3"}}).scattered.size() == 1);
}

}  // namespace
}  // namespace rowjit::detail
