#include "codegen/row_kernel.hpp"

#include <algorithm>

#include "codegen/draws.hpp"
#include "codegen/kept.hpp"
#include "codegen/look_ahead.hpp"
#include "plan/domains.hpp"
#include "plan/shared_memory.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

using Prefetch = KernelPlan::Prefetch;

constexpr const char* unless_spare = "if (!row.is_spare()) ";

// The variables that take the place of some operands.
using Places = std::map<std::size_t, std::string>;

class RowKernel {
 public:
  RowKernel(const Schedule& schedule, const KernelPlan& plan, Lines& out)
      : schedule_(schedule), plan_(plan), out_(out) {}

  void write(const std::string& entry, const std::function<void()>& write_first) {
    const std::string cluster =
        plan_.cluster > 1 ? formatted(" __cluster_dims__({}, 1, 1)", plan_.cluster) : "";
    out_.add("extern \"C\" __global__ void __launch_bounds__({}, {}){}", threads_per_block(plan_),
             plan_.blocks_per_sm, cluster);
    out_.open("{} {{", expressions_.signature(entry));
    out_.add("ptx::follow_earlier_kernels();");
    write_first();
    if (plan_.in_slabs()) {
      write_slabs();
    } else if (is_persistent()) {
      write_row_loop();
    } else {
      out_.add("Row<Plan> row(rows, {});", expressions_.parameter(0));
      write_row();
    }
    out_.close("}}");
  }

 private:
  bool is_held() const { return passes_.is_held(); }
  bool sums_in_slabs() const { return plan_.in_slabs() && is_persistent(); }
  bool skips() const { return program_.skip && plan_.skips_rows; }
  bool is_persistent() const { return !schedule_.column_sums.empty(); }

  void open_exchanges() {
    for (std::size_t stage = 0; stage < schedule_.stages.size(); ++stage) open_exchange(stage);
  }

  void open_column_sums() {
    for (const NodeId sum : schedule_.column_sums) {
      const auto output = std::ranges::find(program_.outputs, sum, &Output::value);
      const std::string& name = column_sums_[sum] =
          expressions_.names().claim(expressions_.parameter(output->operand) + "_sum");
      if (plan_.in_slabs()) {
        out_.add("SlabColumnSum<Plan, {}> {}(sums);", columns_before(schedule_, sum), name);
      } else {
        out_.add("const ColumnSum<{}, {}, {}> {}(sums);",
                 plan_name(schedule_, *schedule_.domain_of(sum)), columns_before(schedule_, sum),
                 column_sum_bytes(schedule_, plan_, sum), name);
      }
    }
    out_.blank();
  }

  void flush_column_sums() {
    for (const NodeId sum : schedule_.column_sums) out_.add("{}.flush();", column_sums_[sum]);
  }

  void write_slabs() {
    if (is_persistent() || plan_.slabs.rounds > 1) open_exchanges();
    open_exchange(0);
    if (is_persistent()) {
      open_column_sums();
      out_.open("for_each_slab<Plan>(rows, slabs, sums, [&](Slab<Plan> slab) {{");
      write_held_slab();
      out_.close("}});");
      return flush_column_sums();
    }
    out_.add("Slab<Plan> slab(rows, slabs);");
    if (is_held()) return write_held_slab();
    out_.add("Row<Plan> row = slab.row();");
    write_row();
  }

  void write_held_slab() {
    for (const NodeId id : schedule_.row_inputs) {
      out_.add("slab.prefetch({});",
               expressions_.parameter(program_.nodes[id].as<action::Input>().operand));
    }
    const std::vector<Output> outputs = program_.outputs_with(Extent::matrix);
    passes_.panels().write_fetch(schedule_.domains.front().reads.matrices, outputs);
    out_.open("slab.for_each_row([&](Row<Plan> row) {{");
    write_row();
    out_.close("}});");
    passes_.panels().write_back(outputs);
  }

  void write_row_loop() {
    open_exchanges();
    open_column_sums();
    out_.open("for_each_row<Plan>(rows, sums, {}, [&](Row<Plan> row) {{",
              expressions_.parameter(0));
    // What the last row kept may still be in use.
    if (!schedule_.kept.empty() || !schedule_.draws.empty()) out_.add("seat_barrier<Plan>();");
    write_row();
    out_.close("}});");
    flush_column_sums();
  }

  void write_row() {
    open_exchange(0);
    const std::string skip = skips() ? expressions_.row_value(*program_.skip) : "";
    const std::string reach = program_.reach ? expressions_.row_value(*program_.reach) : "";
    write_prefetch(Prefetch::before_loads);
    if (skips()) out_.add("row.skip_if({});", skip);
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
    const auto keeps = [](const Stage& earlier) { return !earlier.kept.empty(); };
    const bool is_left_to_one_block =
        ends_in_first_block(schedule_, plan_) &&
        std::ranges::any_of(std::span(schedule_.stages).first(stage), keeps);
    exchanges_[stage] = expressions_.names().claim("exchange");
    out_.add("{}Exchange<{}, {}, {}> {}{};", plan_.is_spread ? "Spread" : "",
             is_left_to_one_block ? "WithinBlock<Plan>" : "Plan", stage + 1, join(types, ", "),
             exchanges_[stage], plan_.is_spread ? "(rows, steps)" : "");
  }

  void write_loads() {
    if (is_held()) out_.heading("Load");
    // Where one is an index, what it leads to should not wait behind another.
    if (!schedule_.is_plain) declare(schedule_.row_inputs);
    passes_.write_loads();
    if (is_held() && !plan_.in_slabs()) {
      if (plan_.locates_early) read_parameters_early();
      out_.add("tile.loaded();");
    }
    declare(schedule_.row_inputs);
    // Picks go out with the row's own loads if it is held, and after them if it streams past.
    if (is_held()) declare(schedule_.picks.front());
    write_prefetch(Prefetch::after_loads);
    passes_.write_realigning();
  }

  void read_parameters_early() {
    std::set<std::size_t> located;
    for (const Output& output : program_.outputs_with(Extent::matrix)) {
      if (output.index || output.part.repeat > 1 || !located.insert(output.operand).second)
        continue;
      out_.add("row.locate_early({});", expressions_.parameter(output.operand));
    }
    std::vector<std::string> numbers;
    for (std::size_t i = 0; i < program_.operands.size(); ++i) {
      const Operand& operand = program_.operands[i];
      if (operand.is_number() && operand.dtype == DType::f32)
        numbers.push_back(expressions_.parameter(i));
    }
    if (!numbers.empty()) out_.add("row.read_early({});", join(numbers, ", "));
  }

  void write_prefetch(Prefetch here) {
    if (plan_.prefetch == here) write_look_ahead(schedule_, plan_, out_);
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
    for (const Sweep& sweep : stage.sweeps) write_reductions(sweep, exchanges_.at(number));
    declare(schedule_.picks[number]);
    if (number + 1 == schedule_.stages.size()) await_picks();
    if (!names.empty()) {
      out_.heading("Exchange");
      if (plan_.is_spread) {
        out_.add("if (!{}.all_reduce(row, {})) return;", exchanges_.at(number), join(names, ", "));
      } else {
        out_.add("{}.all_reduce({});", exchanges_.at(number), join(names, ", "));
      }
    }
    for (const NodeId id : stage.draws)
      write_draw(schedule_, plan_, id, expressions_, passes_, out_);
    for (const NodeId id : stage.kept)
      write_kept(schedule_, plan_, id, expressions_, passes_, out_);
    // Each block of a cluster reads a scatter's terms for itself, and an output may replace them.
    const bool is_last = number + 1 == schedule_.stages.size();
    const auto is_scatter = [&](NodeId id) { return program_.nodes[id].is<action::Scatter>(); };
    if (is_last && std::ranges::any_of(stage.kept, is_scatter) && plan_.cluster > 1 &&
        !plan_.sieves())
      out_.add("row_barrier<Plan>();");
  }

  void write_reductions(const Sweep& sweep, const std::string& exchange) {
    std::vector<std::string> names;
    for (const NodeId id : sweep.reductions) names.push_back(expressions_.names().variable(id));
    names.erase(std::unique(names.begin(), names.end()), names.end());
    const std::string condition =
        plan_.is_spread ? formatted("if ({}.is_reducing()) ", exchange) : "";
    passes_.write_sweep(sweep.pass, {names, {}, condition}, [&](auto value) {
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
    const bool must_stay =
        !schedule_.scattered.empty() || std::ranges::any_of(schedule_.epilogue, has_groups) ||
        ((plan_.is_realigned || (plan_.in_slabs() && !is_held())) && !schedule_.epilogue.empty()) ||
        sums_in_slabs();
    if (plan_.rows_per_block > 1 && !must_stay) out_.add("if (row.is_spare()) return;");
    const char* condition =
        plan_.rows_per_block > 1 && must_stay && !sums_in_slabs() ? unless_spare : "";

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
    passes_.write_tiles(
        sweep.pass, {.outputs = sweep.outputs}, [&](const std::string& tile, const Tiles& tiles) {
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
      if (!plan_.realigns(operand)) continue;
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
        out_.add("{}.add({}at, {});", column_sums_[output++->value], sums_in_slabs() ? "row, " : "",
                 *value++);
      } else if (plan_.in_slabs()) {
        out_.add("{}at.store({}, {});", sums_in_slabs() ? unless_spare : "",
                 passes_.panels().of(output++->operand), *value++);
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
                      Lines& out, const std::function<void()>& write_first) {
  RowKernel(schedule, plan, out).write(entry, write_first);
}

std::int64_t columns_before(const Schedule& schedule, NodeId sum) {
  std::int64_t columns = 0;
  for (auto each = schedule.column_sums.begin(); *each != sum; ++each)
    columns += schedule.width_of(*each);
  return columns;
}

}  // namespace rowjit::detail
