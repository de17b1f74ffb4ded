#include "codegen/row_kernel.hpp"

#include <algorithm>

#include "codegen/kept.hpp"
#include "ir/traversal.hpp"
#include "plan/domains.hpp"
#include "plan/shared_memory.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

using Prefetch = KernelPlan::Prefetch;

// The variables that take the place of some operands.
using Places = std::map<std::size_t, std::string>;

// The elements of one row of an operand that its loads reach, from the first to the last.
struct Stretch {
  std::size_t operand;
  std::optional<NodeId> index;
  std::optional<NodeId> guard;
  std::int64_t begin;
  std::int64_t end;
};

// Leaves out what is read at some columns only, or from where only the row's own data can tell.
std::vector<Stretch> stretches_read(const Schedule& schedule) {
  const Program& program = schedule.program;
  std::vector<Stretch> stretches;
  for (const Domain& domain : schedule.domains) {
    for (const NodeId id : domain.reads.matrices) {
      const Node& node = program.nodes[id];
      const auto [operand, part] = node.as<action::Input>();
      const Stretch own{operand, program.index_of(node), program.guard_of(node), part.start,
                        part.start + part.step * ((domain.cols - 1) / part.repeat + 1)};
      if (own.guard && varies_by_column(program.nodes[*own.guard].axes)) continue;
      const auto joins = [&](const Stretch& other) {
        return other.operand == own.operand && other.index == own.index &&
               other.guard == own.guard && other.begin <= own.end && own.begin <= other.end;
      };
      const auto found = std::ranges::find_if(stretches, joins);
      Stretch& joined = found != stretches.end() ? *found : stretches.emplace_back(own);
      joined.begin = std::min(joined.begin, own.begin);
      joined.end = std::max(joined.end, own.end);
    }
  }
  // A row this short shares its lines with its neighbours.
  std::erase_if(stretches, [&](const Stretch& each) {
    return !schedule.is_plain &&
           (each.end - each.begin) * size_of(program.operands[each.operand].dtype.value()) < 64;
  });
  return stretches;
}

class RowKernel {
 public:
  RowKernel(const Schedule& schedule, const KernelPlan& plan, Lines& out)
      : schedule_(schedule), plan_(plan), out_(out) {}

  void write(const std::string& entry) {
    const std::string cluster =
        plan_.cluster > 1 ? formatted(" __cluster_dims__({}, 1, 1)", plan_.cluster) : "";
    out_.add("extern \"C\" __global__ void __launch_bounds__({}, {}){}", threads_per_block(plan_),
             plan_.blocks_per_sm, cluster);
    out_.open("{} {{", expressions_.signature(entry));
    out_.add("ptx::follow_earlier_kernels();");
    if (is_persistent()) {
      write_row_loop();
    } else {
      out_.add("Row<Plan> row(rows, {});", expressions_.parameter(0));
      write_row();
    }
    out_.close("}}");
  }

 private:
  bool is_held() const { return passes_.is_held(); }
  bool is_persistent() const { return !schedule_.column_sums.empty(); }

  void write_row_loop() {
    for (std::size_t stage = 0; stage < schedule_.stages.size(); ++stage) open_exchange(stage);
    for (const NodeId sum : schedule_.column_sums) {
      const auto output = std::ranges::find(program_.outputs, sum, &Output::value);
      column_sums_[sum] =
          expressions_.names().claim(expressions_.parameter(output->operand) + "_sum");
      out_.add("const ColumnSum<{}, {}, {}> {}(sums);",
               plan_name(schedule_, *schedule_.domain_of(sum)), columns_before(schedule_, sum),
               column_sum_bytes(schedule_, plan_, sum), column_sums_[sum]);
    }
    out_.blank();
    out_.open("for_each_row<Plan>(rows, sums, {}, [&](Row<Plan> row) {{",
              expressions_.parameter(0));
    // What the last row kept may still be in use.
    if (!schedule_.kept.empty()) out_.add("seat_barrier<Plan>();");
    write_row();
    out_.close("}});");
    for (const NodeId sum : schedule_.column_sums) out_.add("{}.flush();", column_sums_[sum]);
  }

  void write_row() {
    open_exchange(0);
    const std::string skip = program_.skip ? expressions_.row_value(*program_.skip) : "";
    const std::string reach = program_.reach ? expressions_.row_value(*program_.reach) : "";
    write_prefetch(Prefetch::before_loads);
    if (program_.skip) out_.add("row.skip_if({});", skip);
    if (program_.reach) out_.add("row.read_until({});", reach);
    write_loads();
    for (std::size_t stage = 0; stage < schedule_.stages.size(); ++stage) {
      open_exchange(stage);
      write_stage(stage);
    }
    write_prefetch(Prefetch::before_stores);
    write_stores();
  }

  // Does nothing if it is open, or if that stage has none.
  void open_exchange(std::size_t stage) {
    if (stage >= schedule_.stages.size() || exchanges_.contains(stage)) return;
    std::vector<std::string> types;
    for (const NodeId id : schedule_.stages[stage].reductions) {
      types.emplace_back(program_.nodes[id].reduction()->cuda.type);
    }
    if (types.empty()) return;
    exchanges_[stage] = expressions_.names().claim("exchange");
    out_.add("Exchange<{}, {}, {}> {};",
             ends_in_first_block(schedule_, plan_) ? "WithinBlock<Plan>" : "Plan", stage + 1,
             join(types, ", "), exchanges_[stage]);
  }

  void write_loads() {
    if (is_held()) out_.heading("Load");
    // Where one is an index, what it leads to should not wait behind another.
    if (!schedule_.is_plain) declare(schedule_.row_inputs);
    passes_.write_loads();
    if (is_held()) {
      if (plan_.locates_early) locate_outputs();
      out_.add("tile.loaded();");
    }
    declare(schedule_.row_inputs);
    // Picks go out with the row's own loads if it is held, and after them if it streams past.
    if (is_held()) declare(schedule_.picks.front());
    write_prefetch(Prefetch::after_loads);
  }

  void locate_outputs() {
    std::set<std::size_t> located;
    for (const Output& output : program_.outputs_with(Extent::matrix)) {
      if (output.index || output.part.repeat > 1 || !located.insert(output.operand).second)
        continue;
      out_.add("row.locate_early({});", expressions_.parameter(output.operand));
    }
  }

  void write_prefetch(Prefetch here) {
    if (plan_.prefetch != here) return;
    std::vector<Stretch> stretches = stretches_read(schedule_);
    stretches.resize(std::min<std::size_t>(stretches.size(), plan_.prefetched_inputs));
    if (stretches.empty()) return;
    out_.open("row.look_ahead(rows, {}, [&](Row<Plan> row) {{",
              is_persistent() ? "sums.seats" : std::to_string(plan_.prefetch_distance));
    Expressions later(schedule_, plan_, out_);
    if (program_.skip) out_.add("if ({}) return;", later.row_value(*program_.skip));
    if (program_.reach) out_.add("row.read_until({});", later.row_value(*program_.reach));
    for (const auto& [operand, index, guard, begin, end] : stretches) {
      if (schedule_.is_plain) {
        out_.add("row.prefetch({});", later.parameter(operand));
        continue;
      }
      const std::string condition = guard ? formatted("if ({}) ", later.row_value(*guard)) : "";
      out_.add("{}row.prefetch<{}>({}{});", condition, end - begin, later.whole_row(operand, index),
               begin > 0 ? formatted(".from({})", begin) : "");
    }
    write_small_prefetches(later);
    out_.close("}});");
  }

  // The first rows that need a sample's own weights would all wait for memory, and so would every
  // row for its index.
  void write_small_prefetches(const Expressions& later) {
    std::set<std::size_t> operands;
    for (const NodeId id : nodes_of<action::Input>(program_))
      operands.insert(program_.nodes[id].as<action::Input>().operand);
    for (const std::size_t index : operands) {
      const Operand& operand = program_.operands[index];
      if (!names_axes(operand) || is_table(operand) || operand.form->axes.empty()) continue;
      if (operand.extent == Extent::per_row) out_.add("row.prefetch({});", later.parameter(index));
      if (operand.extent == Extent::per_column && !is_persistent()) {
        out_.add("row.prefetch<{}>({});", schedule_.row_length(index), later.parameter(index));
      }
    }
  }

  void write_stage(std::size_t number) {
    const Stage& stage = schedule_.stages[number];
    if (!stage.sweeps.empty()) out_.heading(is_held() ? "Reduce" : "Load and reduce");
    std::vector<std::string> names;
    for (const NodeId id : stage.reductions) {
      const std::string parameters = expressions_.parameters_of(id);
      names.push_back(expressions_.names().variable(id));
      out_.add("{} {}{};", program_.nodes[id].reduction()->cuda.type, names.back(), parameters);
    }
    for (const Sweep& sweep : stage.sweeps) write_reductions(sweep);
    declare(schedule_.picks[number]);
    if (number + 1 == schedule_.stages.size()) await_picks();
    if (!names.empty()) {
      out_.heading("Exchange");
      out_.add("{}.all_reduce({});", exchanges_.at(number), join(names, ", "));
    }
    for (const NodeId id : stage.kept)
      write_kept(schedule_, plan_, id, expressions_, passes_, out_);
    // Each block of a cluster reads a scatter's terms for itself, and an output may replace them.
    const bool is_last = number + 1 == schedule_.stages.size();
    if (is_last && !stage.kept.empty() && plan_.cluster > 1 && !plan_.sieves())
      out_.add("row_barrier<Plan>();");
  }

  void write_reductions(const Sweep& sweep) {
    std::vector<std::string> names;
    for (const NodeId id : sweep.reductions) names.push_back(expressions_.names().variable(id));
    names.erase(std::unique(names.begin(), names.end()), names.end());
    passes_.write_sweep(sweep.pass, names, [&](auto value) {
      for (const NodeId id : sweep.reductions) {
        const auto first = value;
        value += program_.nodes[id].reduction()->operands();
        out_.add("{}.add({});", expressions_.names().variable(id), join({first, value}, ", "));
      }
    });
  }

  void declare(const std::vector<NodeId>& row_values) {
    for (const NodeId id : row_values) expressions_.row_value(id);
  }

  void await_picks() {
    for (const NodeId id : schedule_.awaited_picks) {
      const std::string value = expressions_.row_value(id);
      out_.add("ptx::await({});",
               program_.nodes[id].type == Type::real ? value : formatted("to_real({})", value));
    }
  }

  void write_stores() {
    const auto reads = [&](const Sweep& sweep) {
      return !passes_.is_held(*schedule_.domain_of(sweep.pass)) &&
             !sweep.pass.reads.matrices.empty();
    };
    out_.heading(is_held() || std::ranges::none_of(schedule_.epilogue, reads) ? "Store"
                 : schedule_.stages.empty()                                   ? "Load and store"
                                            : "Load again and store");
    // The threads of a spare row have to stay for any shuffle or barrier.
    const auto has_groups = [](const Sweep& sweep) { return !sweep.pass.groups.empty(); };
    const bool must_stay = !schedule_.scattered.empty() ||
                           std::ranges::any_of(schedule_.epilogue, has_groups) ||
                           (plan_.is_realigned && !schedule_.epilogue.empty());
    if (plan_.rows_per_block > 1 && !must_stay) out_.add("if (row.is_spare()) return;");
    const char* condition = plan_.rows_per_block > 1 && must_stay ? "if (!row.is_spare()) " : "";

    for (const Output& output : program_.outputs_with(Extent::per_row)) {
      const std::string value = expressions_.row_value(output.value);
      out_.add(
          "if (row.is_leader()) {};",
          output.index
              ? formatted("{}.set({})", expressions_.whole_row(output.operand, output.index), value)
              : formatted("row.store({}, {})", expressions_.parameter(output.operand), value));
    }
    const std::vector<NodeId>& late_sums = schedule_.late_sums;
    for (std::size_t i = 0; i < late_sums.size(); ++i) {
      out_.add("sums.post({}, row, {});", i,
               expressions_.row_value(program_.nodes[late_sums[i]].arguments[0]));
    }
    for (const Sweep& sweep : schedule_.epilogue) write_outputs(sweep, condition);
    if (!schedule_.scattered.empty()) out_.add("row_barrier<Plan>();");
    for (const Sweep& sweep : schedule_.scattered) write_outputs(sweep, condition);
  }

  void write_outputs(const Sweep& sweep, std::string_view condition) {
    for (const Output& output : sweep.outputs) {
      if (output.index) expressions_.row_value(*output.index);
    }
    passes_.write_tiles(sweep.pass, {}, [&](const std::string& tile, const Tiles& tiles) {
      const Places realigned = open_realigned(sweep, tile);
      passes_.write_visit(
          sweep.pass, tile, tiles, [&](auto value) { write_at_slot(sweep, realigned, value); },
          condition);
      for (const auto& [operand, name] : realigned) out_.add("{}.flush(row);", name);
    });
  }

  Places open_realigned(const Sweep& sweep, const std::string& tile) {
    Places places;
    for (const Output& output : sweep.outputs) {
      const Operand& operand = program_.operands[output.operand];
      const std::size_t bytes = size_of(operand.dtype.value());
      if (!plan_.is_realigned || is_summed(operand) || bytes == 8 || bytes * plan_.vector_width < 8)
        continue;
      const std::string& parameter = expressions_.parameter(output.operand);
      places[output.operand] = expressions_.names().claim(parameter + "_tile");
      out_.add("auto {} = realigned({}, {});", places[output.operand], tile, parameter);
    }
    return places;
  }

  void write_at_slot(const Sweep& sweep, const Places& places,
                     std::vector<std::string>::const_iterator value) {
    for (auto output = sweep.outputs.begin(); output != sweep.outputs.end();) {
      if (column_sums_.contains(output->value)) {
        out_.add("{}.add(at, {});", column_sums_[output++->value], *value++);
      } else if (output->columns) {
        out_.add("{}.scatter({}, {}, {});", expressions_.whole_row(output->operand, output->index),
                 value[0], value[1], expressions_.length_of(program_.width_of(output->operand)));
        value += 2;
        ++output;
      } else {
        const std::int64_t step = output->part.step;
        out_.add(
            "at.store({}, {});",
            places.contains(output->operand) ? places.at(output->operand)
                                             : expressions_.place_of(*output),
            step == 1 ? *value : formatted("interleave({})", join({value, value + step}, ", ")));
        value += step;
        output += step;
      }
    }
  }

  const Schedule& schedule_;
  const Program& program_ = schedule_.program;
  const KernelPlan& plan_;
  Lines& out_;
  Expressions expressions_{schedule_, plan_, out_};
  Passes passes_{schedule_, plan_, expressions_, out_};
  std::map<std::size_t, std::string> exchanges_;
  std::map<NodeId, std::string> column_sums_;
};

}  // namespace

void write_row_kernel(const Schedule& schedule, const KernelPlan& plan, const std::string& entry,
                      Lines& out) {
  RowKernel(schedule, plan, out).write(entry);
}

std::int64_t columns_before(const Schedule& schedule, NodeId sum) {
  std::int64_t columns = 0;
  for (auto each = schedule.column_sums.begin(); *each != sum; ++each)
    columns += schedule.width_of(*each);
  return columns;
}

}  // namespace rowjit::detail
