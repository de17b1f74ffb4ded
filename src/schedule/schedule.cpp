#include "schedule/schedule.hpp"

#include <algorithm>
#include <bit>
#include <iterator>
#include <utility>

#include "ir/traversal.hpp"
#include "schedule/in_place.hpp"
#include "schedule/lowering.hpp"
#include "support/errors.hpp"

namespace rowjit::detail {
namespace {

// A pick has all the code of what it picks from, so picks of picks multiply.
constexpr std::size_t most_steps_in_pick = 20'000;

// A value could otherwise be rounded in the pass that finds its maximum and not in the next, and
// lie above that maximum. No element is compared with a total, so its terms may round as they like.
void keep_products_apart(Program& program) {
  std::vector<bool> is_compared(program.nodes.size());
  const auto is_sign = [&](NodeId id) { return program.nodes[id].calls(Function::sign); };
  const auto may_fuse = [](const Node& node) {
    const bool adds = node.calls(Function::add) || node.calls(Function::subtract);
    return (adds && varies_by_column(node.axes)) || node.calls(Function::negate) ||
           node.is<action::Broadcast>();
  };
  for (NodeId id = program.nodes.size(); id-- > 0;) {
    Node& node = program.nodes[id];
    const bool compares = node.is<action::Reduce>()
                              ? node.reduction()->gives != ReductionInfo::Gives::total
                              : node.is<action::Pick>() || node.is<action::Top>() ||
                                    node.is<action::Draw>() || is_compared[id];
    for (const NodeId argument : node.arguments) {
      // A product of the whole row could be fused into the sum at each column, too.
      if (compares && (varies_by_column(program.nodes[argument].axes) || may_fuse(node)))
        is_compared[argument] = true;
    }
    const bool is_exact =
        node.type == Type::integer || std::ranges::any_of(node.arguments, is_sign);
    node.is_unfused = is_compared[id] && node.calls(Function::multiply) && !is_exact;
  }
}

class Scheduler {
 public:
  explicit Scheduler(Schedule& schedule) : schedule_(schedule) {}

  void schedule() {
    find_inner_passes();
    schedule_.draws = nodes_of<action::Draw>(program_);
    for (int number = 1; number <= reduction_depth(program_); ++number) add_stage(number);
    schedule_sums();
    add_epilogue();
    finish_domains();
    schedule_picks();
    schedule_.row_inputs = nodes_where(program_, [](const Node& node) {
      return node.is<action::Input>() && node.axes == Extent::per_row && node.stage == 0;
    });
  }

 private:
  void find_inner_passes() {
    std::vector<std::size_t> steps(program_.nodes.size(), 1);
    for (NodeId id = 0; id < program_.nodes.size(); ++id) {
      const Node& node = program_.nodes[id];
      if (!node.is<action::Pick>() && !node.is<action::Draw>() && !node.is_local() &&
          !node.is_kept())
        continue;
      const Pass& pass = schedule_.inner_passes[id] = Pass(program_, row_operands(node));
      if (!node.is<action::Pick>()) continue;
      for (const NodeId each : pass.body) steps[id] += steps[each];
      if (steps[id] > most_steps_in_pick) {
        reject("{}: its picks and uneven slices nest so deeply that one takes more than {} steps",
               program_.name, most_steps_in_pick);
      }
    }
  }

  // The sweep for values of this node's width. A new one must be given a result.
  Sweep& sweep_for(std::vector<Sweep>& sweeps, NodeId id) const {
    const auto found = std::ranges::find(sweeps, schedule_.width_of(id), [&](const Sweep& sweep) {
      return schedule_.width_of(sweep.pass.results.front());
    });
    return found != sweeps.end() ? *found : sweeps.emplace_back();
  }

  // A cluster leaves a selection's winners to its first block. Beside a draw, which needs all of
  // its blocks, a selection therefore comes last, unless more than outputs wait for it.
  int stage_of(NodeId kept) const {
    const std::vector<Node>& nodes = program_.nodes;
    if (schedule_.draws.empty() || !nodes[kept].is<action::Top>()) return nodes[kept].stage;
    std::vector<bool> follows(nodes.size());
    follows[kept] = true;
    for (NodeId id = kept + 1; id < nodes.size(); ++id) {
      follows[id] = std::ranges::any_of(nodes[id].arguments,
                                        [&](NodeId each) -> bool { return follows[each]; });
      if (follows[id] && (nodes[id].ends_stage() || !varies_by_column(nodes[id].axes)))
        return nodes[kept].stage;
    }
    return reduction_depth(program_);
  }

  void add_stage(int number) {
    Stage& stage = schedule_.stages.emplace_back();
    for (NodeId id = 0; id < program_.nodes.size(); ++id) {
      const Node& node = program_.nodes[id];
      if (node.is_kept() && stage_of(id) == number) stage.kept.push_back(id);
      if (node.is<action::Draw>() && node.stage == number) stage.draws.push_back(id);
    }
    std::ranges::copy(stage.kept, std::back_inserter(schedule_.kept));
    stage.reductions = nodes_where(
        program_, [&](const Node& node) { return node.reduces_row() && node.stage == number; });
    for (const NodeId id : stage.reductions) {
      const std::vector<NodeId> operands = row_operands(program_.nodes[id]);
      for (std::size_t i = 0; i < operands.size(); ++i) {
        Sweep& sweep = sweep_for(stage.sweeps, operands[i]);
        sweep.pass.results.push_back(operands[i]);
        if (i % program_.nodes[id].reduction()->operands() == 0) sweep.reductions.push_back(id);
      }
    }
  }

  void schedule_sums() {
    schedule_.early_sums = sums_of(program_, action::SumKind::early);
    schedule_.late_sums = sums_of(program_, action::SumKind::late);
    if (schedule_.sums.columns == 0) return;
    schedule_.column_sums = sums_of(program_, action::SumKind::columns);
    // Their partial sums then lie end to end, with no padding.
    std::ranges::stable_sort(schedule_.column_sums, std::greater(), [&](NodeId id) {
      return std::countr_zero<std::uint64_t>(schedule_.width_of(id));
    });
  }

  void add_epilogue() {
    for (const Output& output : program_.outputs_with(Extent::matrix)) {
      Sweep& sweep =
          sweep_for(output.columns ? schedule_.scattered : schedule_.epilogue, output.value);
      sweep.outputs.push_back(output);
      sweep.pass.results.push_back(output.value);
      if (output.columns) sweep.pass.results.push_back(*output.columns);
    }
    for (const NodeId sum : schedule_.column_sums) {
      Sweep& sweep = sweep_for(schedule_.epilogue, sum);
      sweep.outputs.push_back(*std::ranges::find(program_.outputs, sum, &Output::value));
      sweep.pass.results.push_back(program_.nodes[sum].arguments[0]);
    }
  }

  void finish_domains() {
    std::vector<Sweep*> sweeps;
    for (Stage& stage : schedule_.stages) {
      for (Sweep& sweep : stage.sweeps) sweeps.push_back(&sweep);
    }
    for (auto* last : {&schedule_.epilogue, &schedule_.scattered}) {
      for (Sweep& sweep : *last) sweeps.push_back(&sweep);
    }
    for (Sweep* sweep : sweeps) {
      sweep->pass = Pass(program_, sweep->pass.results);
      std::ranges::copy(sweep->outputs, std::back_inserter(take(sweep->pass).outputs));
    }
    for (const NodeId id : schedule_.kept) {
      if (!program_.nodes[id].is<action::Scatter>())
        take(schedule_.inner_passes.at(id)).nodes.push_back(id);
    }

    for (const NodeId id : schedule_.draws) take(schedule_.inner_passes.at(id));
    if (domains_.empty()) domains_.emplace(schedule_.cols, Domain{schedule_.cols});
    for (auto& [cols, domain] : domains_) {
      domain.reads = Pass(program_, results_[cols]).reads;
      schedule_.domains.push_back(std::move(domain));
    }
  }

  Domain& take(const Pass& pass) {
    const std::int64_t cols = schedule_.width_of(pass.results[0]);
    Domain& domain = domains_.try_emplace(cols, Domain{cols}).first->second;
    ++domain.passes;
    std::ranges::copy(pass.results, std::back_inserter(results_[cols]));
    std::ranges::copy(pass.body, std::back_inserter(domain.nodes));
    const auto is_new = [&](NodeId id) { return std::ranges::count(pass.body, id) == 0; };
    for (const NodeId group : pass.groups) {
      std::ranges::copy_if(schedule_.inner_passes.at(group).body, std::back_inserter(domain.nodes),
                           is_new);
    }
    for (const NodeId matrix : pass.reads.matrices) {
      if (++readers_[matrix] == 2) schedule_.reread_matrices.push_back(matrix);
    }
    return domain;
  }

  void schedule_picks() {
    const int exchanges = static_cast<int>(schedule_.stages.size());
    schedule_.picks.resize(exchanges + 1);
    for (const NodeId id : nodes_of<action::Pick>(program_)) {
      const Node& pick = program_.nodes[id];
      if (varies_by_column(pick.axes)) continue;
      schedule_.picks[pick.stage].push_back(id);
      if (pick.needs_row && pick.stage < exchanges && !schedule_.epilogue.empty()) {
        schedule_.awaited_picks.push_back(id);
      }
    }
  }

  Schedule& schedule_;
  const Program& program_ = schedule_.program;
  std::map<std::int64_t, Domain, std::greater<>> domains_;
  std::map<std::int64_t, std::vector<NodeId>> results_;
  std::map<NodeId, int> readers_;
};

}  // namespace

int Domain::column_sums(const Program& program) const {
  return static_cast<int>(std::ranges::count_if(outputs, [&](const Output& output) {
    return program.nodes[output.value].is<action::SumRows>();
  }));
}

std::int64_t SumCounts::length(std::int64_t cols) const {
  std::int64_t total = widths.empty() ? columns * cols : 0;
  for (const Size& width : widths) total += width.at(cols);
  return total;
}

SumCounts sum_counts_of(const Program& program) {
  const auto count = [&](action::SumKind kind) {
    return static_cast<int>(sums_of(program, kind).size());
  };
  SumCounts counts{count(action::SumKind::early), count(action::SumKind::late),
                   count(action::SumKind::columns)};
  for (const NodeId id : sums_of(program, action::SumKind::columns))
    counts.widths.push_back(program.nodes[id].width);
  return counts;
}

Schedule::Schedule(Program original, std::int64_t cols, ColumnSums summing)
    : cols(cols),
      sums(sum_counts_of(original)),
      is_plain(detail::is_plain(original)),
      numbers_rows(!nodes_of<action::RowNumber>(original).empty()) {
  if (summing == ColumnSums::left_out) sums = {sums.early, sums.late};
  keep_products_apart(original);
  program = is_plain ? std::move(original) : lower(original, cols);
  Scheduler(*this).schedule();
  if (!is_plain) not_in_place = in_place_hazards(*this);
}

const Domain* Schedule::domain_of(NodeId id) const {
  const auto found = std::ranges::find(domains, width_of(id), &Domain::cols);
  return found != domains.end() ? &*found : nullptr;
}

bool Schedule::has_totals() const {
  return !column_sums.empty() || !program.outputs_with({}).empty();
}

}  // namespace rowjit::detail
