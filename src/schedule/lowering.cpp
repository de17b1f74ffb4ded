#include "schedule/lowering.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "ir/traversal.hpp"
#include "ir/values.hpp"
#include "support/arithmetic.hpp"
#include "support/errors.hpp"
#include "support/overloaded.hpp"

namespace rowjit::detail {
namespace {

// Each piece is unrolled code of its own.
constexpr std::size_t most_pieces = 16;
constexpr std::size_t most_nodes = 1 << 16;

// Elements that interleave are moved together, as one vector.
constexpr std::int64_t largest_step = 8;

// A block has a thread for each column of such a group, if rows are unaligned.
constexpr std::int64_t largest_local_group = 512;

bool is_power_of_two(std::int64_t number) { return std::has_single_bit<std::uint64_t>(number); }

// The columns of a value that one piece has, and what lowering may do for them.
struct Window {
  Part part{};
  std::int64_t count = 0;
  bool may_cut = false;
  bool may_interleave = false;
  bool may_shuffle = false;  // all of a row's threads evaluate it together
  std::optional<NodeId> guard{};

  std::int64_t last() const { return part.start + part.step * ((count - 1) / part.repeat); }

  // The first of its columns that lies at or after this one of the value.
  std::int64_t reaching(std::int64_t column) const {
    return divide_up(column - part.start, part.step) * part.repeat;
  }

  Window with(Part other) const {
    Window moved = *this;
    moved.part = other;
    return moved;
  }

  auto operator<=>(const Window&) const = default;
};

// Thrown up to the output or the reduction, which tries again with smaller pieces.
struct Split {
  std::int64_t cut = 0;     // at this column of the piece
  std::int64_t phases = 1;  // or else into so many that interleave
};

// Columns from `begin` to `end`, as `step` pieces that interleave.
struct Segment {
  std::int64_t begin;
  std::int64_t end;
  std::int64_t step = 1;
  bool may_split = true;

  auto operator<=>(const Segment&) const = default;
};

// For each matrix, the parts in which a program reads it.
using Seams = std::map<std::size_t, std::set<Segment>>;

Seams seams_of(const Program& lowered) {
  Seams seams;
  for (const Node& node : lowered.nodes) {
    if (!node.is<action::Input>() || !varies_by_column(node.axes)) continue;
    const auto [operand, part] = node.as<action::Input>();
    if (lowered.operands[operand].extent != Extent::matrix || part.repeat > 1) continue;
    seams[operand].insert({part.start, part.start + part.step * node.width.number(), part.step});
  }
  std::erase_if(seams, [](const auto& entry) { return entry.second.size() < 2; });
  return seams;
}

class Lowering {
 public:
  Lowering(const Program& program, std::int64_t cols, Seams seams)
      : program_(program), cols_(cols), seams_(std::move(seams)) {}

  Program lower() && {
    for (const Output& output : program_.outputs) lower(output);
    if (program_.skip) p_.skip_rows_where(of_row(*program_.skip));
    Program lowered = std::move(p_).finish();
    lowered.is_formula = program_.is_formula;
    return lowered;
  }

 private:
  struct Piece {
    Part part;
    std::vector<Value> values;
  };

  std::int64_t width_of(NodeId id) const { return nodes_[id].width.at(cols_); }

  // Outputs

  void lower(Output output) {
    const Node& node = nodes_[output.value];
    if (output.index) output.index = of_row(*output.index).id;
    const auto write = [&](Value value, Part part = {}) {
      p_.output({output.operand, value.id, output.index, part, output.columns});
    };
    const auto write_pieces = [&](NodeId id) {
      for (const auto& [part, values] : pieces_of({id})) {
        write(broadcast(Axis::row, values[0]), part);
      }
    };
    if (!varies_by_column(node.axes)) return write(of_row(output.value));
    if (node.is<action::SumRows>()) {
      for (auto& [part, values] : pieces_of({node.arguments[0]})) {
        if (node.arguments.size() > 1) values.push_back(of_row(node.arguments[1]));
        write(p_.add(node.action, values), part);
      }
    } else if (node.is<action::Scatter>() && node.as<action::Scatter>().is_distinct) {
      write(broadcast(Extent::matrix, p_.constant(0), Size(width_of(output.value))));
      output.columns = whole(node.arguments[1]).id;
      write(broadcast(Axis::row, whole(node.arguments[0])));
    } else if (const auto window = window_of_groups(output.value)) {
      write(widened(Extent::matrix, at(output.value, *window), *window), window->part);
    } else {
      write_pieces(output.value);
    }
  }

  // A value of each group goes out with the columns that it came from, if it can.
  std::optional<Window> window_of_groups(NodeId id) const {
    for (const NodeId each : column_slice(program_, {id})) {
      const Node& node = nodes_[each];
      if (!node.is<action::Reduce>()) continue;
      const Window window{.part = {.repeat = node.as<action::Reduce>().by->at(cols_)},
                          .count = width_of(node.arguments[0]),
                          .may_shuffle = may_shuffle_};
      if (can_be_local(node, window)) return window;
    }
    return std::nullopt;
  }

  // The roots have one width. A reduction that counts columns needs neighbours in its vectors.
  std::vector<Piece> pieces_of(const std::vector<NodeId>& roots, bool may_interleave = true) {
    std::vector<Piece> pieces;
    std::vector<Segment> left{{0, width_of(roots[0])}};
    while (!left.empty()) {
      Segment segment = left.back();
      left.pop_back();
      const std::size_t done = pieces.size();
      const std::int64_t count = (segment.end - segment.begin) / segment.step;
      try {
        for (std::int64_t phase = 0; phase < segment.step; ++phase) {
          const Window window{{segment.begin + phase, segment.step},
                              count,
                              segment.may_split,
                              segment.may_split && may_interleave,
                              may_shuffle_};
          Piece& piece = pieces.emplace_back(Piece{window.part, {}});
          for (const NodeId root : roots) {
            piece.values.push_back(widened(nodes_[root].axes, at(root, window), window));
          }
        }
      } catch (const Split& split) {
        pieces.resize(done);
        const std::int64_t cut = segment.begin + split.cut * segment.step;
        if (split.cut > 0 && done + left.size() + 2 <= most_pieces) {
          left.push_back({cut, segment.end, segment.step});
          segment.end = cut;
        } else if (split.phases > 1 && count % split.phases == 0 &&
                   can_interleave(segment.step * split.phases)) {
          segment.step *= split.phases;
        } else {
          segment.may_split = false;
        }
        left.push_back(segment);
      }
    }
    return pieces;
  }

  static bool can_interleave(std::int64_t step) {
    return is_power_of_two(step) && step <= largest_step;
  }

  // Lowering drops broadcasts, so a value may come out the same along the row.
  static Value widened(Axes axes, Value x, const Window& window) {
    return broadcast(axes | Axis::column, x, Size(window.count));
  }

  // In one piece, which any thread can evaluate at any column by itself.
  Value whole(NodeId id) {
    const Window window{.count = width_of(id)};
    return widened(Axis::column, at(id, window), window);
  }

  // Values of the whole row

  Value of_row(NodeId id) {
    if (const auto known = of_row_.find(id); known != of_row_.end()) return known->second;
    const Value value = make_of_row(nodes_[id]);
    p_.inherit(value, nodes_[id]);
    return of_row_.emplace(id, value).first->second;
  }

  Value make_of_row(const Node& node) {
    if (node.is<action::Reduce>()) return reduction(node);
    std::vector<Value> arguments;
    for (const NodeId argument : node.arguments) {
      arguments.push_back(varies_by_column(nodes_[argument].axes) ? whole(argument)
                                                                  : of_row(argument));
    }
    if (node.is<action::Top>()) {
      auto top = node.as<action::Top>();
      if (top.by) top.by = Size(top.by->at(cols_));
      return p_.add(top, arguments, Size(node.width.at(cols_)));
    }
    if (node.is<action::Hadamard>()) {
      const Size group = node.as<action::Hadamard>().by.value_or(node.width);
      return p_.add(action::Hadamard{Size(group.at(cols_))}, arguments);
    }
    return p_.add(node.action, arguments, Size(node.width.at(cols_)));
  }

  Value reduction(const Node& node) {
    auto reduce = node.as<action::Reduce>();
    const auto parameters = node.arguments.begin() + static_cast<std::ptrdiff_t>(reduce.operands());
    const std::vector operands(node.arguments.begin(), parameters);
    std::vector<Value> arguments;
    if (reduce.by) {
      reduce.by = Size(reduce.by->at(cols_));
      for (const NodeId operand : operands) arguments.push_back(whole(operand));
    } else {
      const auto pieces =
          pieces_of(operands, reduce.reduction->takes != ReductionInfo::Takes::value_and_column);
      reduce.pieces = pieces.size();
      for (const Piece& piece : pieces)
        std::ranges::copy(piece.values, std::back_inserter(arguments));
    }
    std::for_each(parameters, node.arguments.end(),
                  [&](NodeId id) { arguments.push_back(of_row(id)); });
    return p_.add(reduce, arguments, Size(node.width.at(cols_)));
  }

  // Values along the row

  Value at(NodeId id, const Window& window) {
    const Node& node = nodes_[id];
    if (!varies_by_column(node.axes)) return of_row(id);
    if (const auto known = at_.find({id, window}); known != at_.end()) return known->second;
    if (at_.size() > most_nodes) {
      reject("{}: its slices overlap in so many ways that they take more than {} steps",
             program_.name, most_nodes);
    }
    const Value value =
        std::visit(Overloaded{[&](action::Input) { return input(id, window); },
                              [&](action::ColumnIndex) { return columns(window); },
                              [&](action::Broadcast) { return at(node.arguments[0], window); },
                              [&](action::Guard) { return guarded(node, window); },
                              [&](action::Slice place) {
                                const auto [start, step, repeat] = window.part;
                                return at(node.arguments[0],
                                          window.with({place.start.at(cols_) + place.step * start,
                                                       place.step * step, repeat}));
                              },
                              [&](const action::Join&) { return joined(node, window); },
                              [&](action::Repeat) { return repeated(node, window); },
                              [&](action::Pick) { return picked(node, window); },
                              [&](action::Top) { return fetch(id, 0, window); },
                              [&](action::Scatter) { return kept_row(id, window); },
                              [&](const action::Hadamard&) { return kept_row(id, window); },
                              [&](action::Component) { return of_groups(node, window); },
                              [&](const auto&) { return elementwise(node, window); }},
                   node.action);
    if (varies_by_column(value.axes()) && !value.node().is_kept()) p_.inherit(value, node);
    return at_.emplace(std::pair(id, window), value).first->second;
  }

  Value elementwise(const Node& node, const Window& window) {
    std::vector<Value> arguments;
    for (const NodeId argument : node.arguments) arguments.push_back(at(argument, window));
    // The gradients of a row's slices are added up, and each is 0 in all the others.
    if (node.calls(Function::add)) {
      if (arguments[0] == gap_) return arguments[1];
      if (arguments[1] == gap_) return arguments[0];
    }
    return p_.add(node.action, arguments);
  }

  Value columns(const Window& window) {
    const auto [start, step, repeat] = window.part;
    if (step == 1 && repeat == 1) return p_.add(action::ColumnIndex{start}, {}, Size(window.count));
    Value column = p_.column_index(Size(window.count));
    if (repeat > 1) column = apply(Function::floor_divide, {column, p_.integer(repeat)});
    if (step > 1) column = column * p_.integer(step);
    return start > 0 ? column + p_.integer(start) : column;
  }

  Value gather(Value row, Value columns) { return p_.add(action::Pick{}, {row, columns}); }

  Value guarded(const Node& node, Window window) {
    window.guard = at(node.arguments[1], window).id;
    return at(node.arguments[0], window);
  }

  Value input(NodeId id, const Window& window) {
    const Node& node = nodes_[id];
    const std::size_t operand = node.as<action::Input>().operand;
    const auto [start, step, repeat] = window.part;
    const std::int64_t first = start - start % step;
    if (step > 1 &&
        (repeat > 1 || !can_interleave(step) || first + step * window.count > width_of(id))) {
      return gather(whole(id), columns(window));
    }
    if (repeat == 1) follow_seams(operand, window);

    std::vector<Value> arguments;
    for (const NodeId index : node.arguments) arguments.push_back(of_row(index));
    // Each phase may be needed in other columns than the next, and they load together.
    if (window.guard && (step == 1 || !varies_by_column(Value{&p_, *window.guard}.axes()))) {
      arguments.push_back({&p_, *window.guard});
    }
    const Value loaded =
        p_.add(action::Input{operand, {first, step, repeat}}, arguments, Size(window.count));
    return step == 1 ? loaded : p_.add(action::Phase{start - first}, {loaded});
  }

  // A matrix is loaded only once if all who read it take the same parts.
  void follow_seams(std::size_t operand, const Window& window) const {
    const auto seams = seams_.find(operand);
    if (seams == seams_.end() || !window.may_cut) return;
    for (const Segment& read : seams->second) {
      if (read.end <= window.part.start || window.last() < read.begin) continue;
      require_within(read, window);
      if (window.may_interleave && read.step > window.part.step)
        throw Split{.phases = read.step / window.part.step};
    }
  }

  // For a window that has some of the segment's columns, and may be cut.
  static void require_within(const Segment& segment, const Window& window) {
    if (window.part.start < segment.begin) throw Split{.cut = window.reaching(segment.begin)};
    if (window.last() >= segment.end) throw Split{.cut = window.reaching(segment.end)};
  }

  Value joined(const Node& node, const Window& window) {
    const auto [start, step, repeat] = window.part;
    for (std::size_t i = 0; i < node.arguments.size(); ++i) {
      const action::Slice place = node.as<action::Join>().places[i];
      const std::int64_t first = place.start.at(cols_);
      const std::int64_t begin = first - first % place.step;
      const Segment span{begin, begin + place.step * width_of(node.arguments[i])};
      const std::int64_t common = window.last() == start ? place.step : std::gcd(step, place.step);
      if (span.end <= start || window.last() < begin || (start - first) % common != 0) continue;

      if (window.may_cut) require_within(span, window);
      if (common < place.step && window.may_interleave && repeat == 1)
        throw Split{.phases = place.step / common};
      if (common < place.step || start < begin || window.last() >= span.end)
        return picked_from_parts(node, window);
      return at(node.arguments[i],
                window.with({(start - first) / place.step,
                             std::max<std::int64_t>(step / place.step, 1), repeat}));
    }
    return gap_;
  }

  Value picked_from_parts(const Node& join, const Window& window) {
    const auto& places = join.as<action::Join>().places;
    std::optional<Value> result;
    if (places.size() == 1) result = gap_;
    for (std::size_t i = 0; i < places.size(); ++i) {
      const Value step = p_.integer(places[i].step);
      const Value distance = columns(window) - p_.integer(places[i].start.at(cols_));
      const Value column =
          places[i].step == 1 ? distance : apply(Function::floor_divide, {distance, step});
      Value is_here = is_within(column, p_.integer(width_of(join.arguments[i])));
      if (places[i].step > 1)
        is_here = apply(Function::both, {is_here, equal(column * step, distance)});
      const Value part = gather(whole(join.arguments[i]), column);
      result = result ? where(is_here, part, *result) : part;
    }
    return *result;
  }

  Value repeated(const Node& node, const Window& window) {
    const auto [start, step, repeat] = window.part;
    const std::int64_t times = node.as<action::Repeat>().times.at(cols_);
    const NodeId x = node.arguments[0];
    if (step % times == 0) return at(x, window.with({start / times, step / times, repeat}));
    if (times % step == 0 && start % times < step && repeat * (times / step) <= max_cols) {
      return at(x, window.with({start / times, 1, repeat * (times / step)}));
    }
    return gather(whole(x), apply(Function::floor_divide, {columns(window), p_.integer(times)}));
  }

  Value picked(const Node& pick, const Window& window) {
    const Node& columns = nodes_[pick.arguments[1]];
    const bool is_of_winners =
        columns.is<action::Top>() && columns.arguments[0] == pick.arguments[0];
    if (is_of_winners) return fetch(pick.arguments[1], 1, window);
    return gather(whole(pick.arguments[0]), at(pick.arguments[1], window));
  }

  Value kept_row(NodeId id, const Window& window) {
    const bool is_whole = window.part == Part{} && window.count == width_of(id);
    return is_whole ? of_row(id) : fetch(id, 0, window);
  }

  Value fetch(NodeId kept, std::size_t component, const Window& window) {
    return p_.add(action::Fetch{component, window.part}, {of_row(kept)}, Size(window.count));
  }

  // Whether the window has whole groups, each at its own columns, which neighbouring threads hold.
  bool can_be_local(const Node& state, const Window& window) const {
    const std::int64_t group = state.as<action::Reduce>().by->at(cols_);
    const std::int64_t end = window.part.start * group + window.count;
    const std::int64_t width = width_of(state.arguments[0]);
    return window.may_shuffle && is_power_of_two(group) && group <= largest_local_group &&
           window.part.step == 1 && window.part.repeat == group &&
           (end == width || (end < width && window.count % group == 0));
  }

  Value of_groups(const Node& component, const Window& window) {
    const Node& state = nodes_[component.arguments[0]];
    auto reduce = state.as<action::Reduce>();
    const std::int64_t group = reduce.by->at(cols_);
    const Node& term = nodes_[state.arguments[0]];
    if (reduce.reduction == Reduction::sum && term.is<action::Broadcast>() &&
        nodes_[term.arguments[0]].action == Action(action::Constant{1, Type::real}) &&
        width_of(state.arguments[0]) % group == 0) {
      return p_.constant(static_cast<double>(group));
    }
    if (!can_be_local(state, window)) {
      return fetch(component.arguments[0], component.as<action::Component>().index, window);
    }
    Window columns = window.with({window.part.start * group});
    columns.may_interleave = false;
    columns.guard.reset();
    std::vector<Value> arguments;
    for (const NodeId argument : state.arguments) {
      const Value value = at(argument, columns);
      arguments.push_back(arguments.size() < reduce.operands() ? widened({}, value, window)
                                                               : value);
    }
    reduce.by = Size(group);
    reduce.is_local = true;
    const Value local = p_.add(reduce, arguments);
    p_.inherit(local, state);
    return p_.add(component.action, {local});
  }

  const Program& program_;
  const std::vector<Node>& nodes_ = program_.nodes;
  std::int64_t cols_;
  Seams seams_;
  // A selection or a draw decides how many threads a row has, and those may not suit a group.
  const bool may_shuffle_ =
      nodes_of<action::Top>(program_).empty() && nodes_of<action::Draw>(program_).empty();
  ProgramBuilder p_{program_.name, program_.operands};
  const Value gap_ = p_.constant(0);
  std::map<NodeId, Value> of_row_;
  std::map<std::pair<NodeId, Window>, Value> at_;
};

}  // namespace

Program lower(const Program& program, std::int64_t cols) {
  Program lowered = Lowering(program, cols, {}).lower();
  Seams seams = seams_of(lowered);
  return seams.empty() ? lowered : Lowering(program, cols, std::move(seams)).lower();
}

}  // namespace rowjit::detail
