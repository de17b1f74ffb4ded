#include "ir/rewrite.hpp"

#include <limits>
#include <set>

#include "ir/traversal.hpp"
#include "ir/values.hpp"

namespace rowjit::detail {
namespace {

using Match = std::optional<NodeId>;

// Each of these gives the x of its pattern, if the node has that form.
class Patterns {
 public:
  explicit Patterns(const Program& program) : nodes_(program.nodes) {}

  // sum(x), max(x)
  Match reduced(NodeId id, Reduction reduction) const {
    if (!nodes_[id].is<action::Component>()) return std::nullopt;
    const Node& state = nodes_[first(id)];
    return state.reduces(reduction) ? Match(state.arguments[0]) : std::nullopt;
  }

  // sum(exp(x - max(x)))
  Match sum_of_exponentials(NodeId id) const {
    const Match term = reduced(id, Reduction::sum);
    if (!term || !calls(*term, Function::exp) || !calls(first(*term), Function::subtract))
      return {};
    NodeId shift = second(first(*term));
    if (calls(shift, Function::detach)) shift = first(shift);
    return if_same(first(first(*term)), reduced(shift, Reduction::max));
  }

  // sum((x - mean(x))^2)
  Match squared_deviation(NodeId id) const {
    const Match term = reduced(id, Reduction::sum);
    if (!term || !calls(*term, Function::multiply) || first(*term) != second(*term)) return {};
    const NodeId deviation = first(*term);
    if (!calls(deviation, Function::subtract)) return {};
    return if_same(first(deviation), mean(second(deviation)));
  }

 private:
  // sum(x) / cols, or sum(x) * (1 / cols)
  Match mean(NodeId id) const {
    const Match x = nodes_[id].arguments.empty() ? Match() : reduced(first(id), Reduction::sum);
    if (!x) return {};
    const auto divides_by_cols = [&](NodeId quotient) {
      return calls(quotient, Function::divide) &&
             nodes_[second(quotient)].action ==
                 Action(action::ColumnCount{false, nodes_[*x].width});
    };
    const auto is_share = [&](NodeId share) {
      if (!divides_by_cols(share)) return false;
      const auto* one = std::get_if<action::Constant>(&nodes_[first(share)].action);
      return one != nullptr && one->value == 1;
    };
    const bool is_mean =
        divides_by_cols(id) || (calls(id, Function::multiply) && is_share(second(id)));
    return is_mean ? x : std::nullopt;
  }

  static Match if_same(NodeId x, Match other) { return other == x ? other : std::nullopt; }

  bool calls(NodeId id, Function function) const { return nodes_[id].calls(function); }

  NodeId first(NodeId id) const { return nodes_[id].arguments[0]; }
  NodeId second(NodeId id) const { return nodes_[id].arguments[1]; }

  const std::vector<Node>& nodes_;
};

// Copies a program. `replace(id, copy, copies)` gives what is to stand for the copy of a node.
template <class Replace>
Program rebuild(const Program& program, Replace replace) {
  ProgramBuilder p(program.name, program.operands);
  std::vector<Value> copies;
  for (NodeId id = 0; id < program.nodes.size(); ++id) {
    const Node& node = program.nodes[id];
    std::vector<Value> arguments;
    for (const NodeId argument : node.arguments) arguments.push_back(copies[argument]);
    copies.push_back(replace(id, p.add(node.action, arguments, node.width), copies));
    p.inherit(copies.back(), node);
  }
  for (Output output : program.outputs) {
    output.value = copies[output.value].id;
    if (output.index) output.index = copies[*output.index].id;
    p.output(output);
  }
  return std::move(p).finish();
}

Program fuse_reductions(const Program& program) {
  const Patterns patterns(program);
  std::set<NodeId> exponentiated;
  for (NodeId id = 0; id < program.nodes.size(); ++id) {
    if (const Match x = patterns.sum_of_exponentials(id)) exponentiated.insert(*x);
  }
  return rebuild(program, [&](NodeId id, Value copy, const std::vector<Value>& copies) {
    if (const Match x = patterns.sum_of_exponentials(id)) return row_max_sum_exp(copies[*x]).sum;
    if (const Match x = patterns.squared_deviation(id))
      return row_moments(copies[*x]).squared_deviation;
    const Match x = patterns.reduced(id, Reduction::max);
    if (!x || !exponentiated.contains(*x)) return copy;
    // Only a row of -inf has a maximum below the floor of this reduction's.
    const auto [max, sum] = row_max_sum_exp(copies[*x]);
    return where(equal(sum, copy.builder->constant(0)), -std::numeric_limits<double>::infinity(),
                 max);
  });
}

// The last pass may overwrite an element that another thread has yet to pick. So a pick that would
// come after the last exchange goes through one more.
Program guard_picks(const Program& program) {
  std::set<Size> written;
  for (const Output& output : program.outputs_with(Extent::matrix))
    written.insert(program.nodes[output.value].width);
  return rebuild(program, [&, stages = reduction_depth(program)](NodeId, Value copy, const auto&) {
    const Node node = copy.node();
    const bool is_exposed = node.is<action::Pick>() && node.axes == Extent::per_row &&
                            node.type == Type::real && node.stage >= stages &&
                            copy.argument(0).axes() == Extent::matrix &&
                            written.contains(copy.argument(0).width());
    return is_exposed ? row_max(copy) : copy;
  });
}

}  // namespace

Program rewrite(const Program& program) { return guard_picks(fuse_reductions(program)); }

}  // namespace rowjit::detail
