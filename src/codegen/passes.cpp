#include "codegen/passes.hpp"

#include <algorithm>
#include <utility>

#include "support/text.hpp"

namespace rowjit::detail {

bool Passes::is_held(const Domain& domain) const {
  return is_held() || (&domain != schedule_.domains.data() && domain.cols <= plan_.threads_per_row);
}

void Passes::write_loads() {
  bool needs_fence = false;
  for (const Domain& domain : schedule_.domains) {
    if (!is_held(domain)) continue;
    out_.add("const auto {} = {}.tile();", held_tile(domain), row_name(schedule_, domain));
    held_.merge(load_tiles(held_tile(domain), domain.reads.matrices));
    needs_fence |= std::ranges::any_of(
        domain.nodes, [&](NodeId id) { return program_.nodes[id].is<action::Input>(); });
  }
  // These may have to wait for an index.
  for (const Domain& domain : schedule_.domains) {
    if (plan_.holds_columns) held_.merge(load_tiles(held_tile(domain), domain.reads.per_column));
  }
  if (needs_fence && !is_held()) out_.add("Tile<Plan>::loaded();");
  if (plan_.stashed_tiles == 0) return;
  std::size_t bytes_before = 0;
  for (const NodeId input : schedule_.reread_matrices) {
    const std::size_t operand = program_.nodes[input].as<action::Input>().operand;
    const std::string& parameter = expressions_.parameter(operand);
    const DType dtype = program_.operands[operand].dtype.value();
    stashes_[input] = expressions_.names().claim(parameter + "_stash");
    out_.add("const Stash<Plan, {}, {}> {}({});", element_type(dtype), bytes_before,
             stashes_[input], parameter);
    bytes_before += size_of(dtype) * plan_.vector_width;
  }
}

void Passes::write_realigning() {
  for (const std::string& name : std::exchange(to_realign_, {})) out_.add("{}.realign();", name);
}

void Passes::write_tiles(const Pass& pass, const Loop& loop,
                         const std::function<void(const std::string&, const Tiles&)>& on_tile) {
  const Domain& domain = *schedule_.domain_of(pass);
  expressions_.declare_invariants(pass);
  if (is_held(domain)) return on_tile(held_tile(domain), held_);
  out_.open("{}{}.stream([&](auto tile) {{", loop.condition, row_name(schedule_, domain));
  if (plan_.in_slabs()) {
    out_.add("slab.turn_to(tile);");
    panels_.write_fetch(pass.reads.matrices, loop.outputs);
  }
  const Tiles tiles = load_tiles("tile", pass.reads.matrices);
  if (!plan_.in_slabs()) out_.add("tile.loaded();");
  write_realigning();
  on_tile("tile", tiles);
  if (plan_.in_slabs()) panels_.write_back(loop.outputs);
  out_.close("}}{}{});", loop.reductions.empty() ? "" : ", ", join(loop.reductions, ", "));
}

void Passes::write_visit(const Pass& pass, const std::string& tile, const Tiles& tiles,
                         const Use& use, std::string_view condition) {
  write_local_groups(pass, tile, tiles);
  std::string by_column;
  for (const NodeId id : pass.reads.per_column) {
    if (schedule_.is_plain && plan_.is_piecewise() && !tiles.contains(id))
      by_column += ", " + expressions_.place_of(id);
  }
  out_.open("{}{}.for_each{}([&](auto at) {{", condition, tile, by_column.empty() ? "" : "_with");
  write_body(pass, tiles, use, by_column);
}

void Passes::write_sweep(const Pass& pass, const Loop& loop, const Use& use) {
  write_tiles(pass, loop, [&](const std::string& tile, const Tiles& tiles) {
    write_visit(pass, tile, tiles, use);
  });
}

void Passes::write_body(const Pass& pass, const Tiles& tiles, const Use& use,
                        std::string_view more_arguments) {
  use(expressions_.results_of(pass, tiles).begin());
  out_.close("}}{});", more_arguments);
}

void Passes::write_return(const Pass& pass, const Tiles& tiles) {
  write_body(pass, tiles, [&](auto value) { out_.add("return {};", *value); });
}

std::string Passes::held_tile(const Domain& domain) const {
  return &domain == schedule_.domains.data() ? "tile" : formatted("tile{}", domain.cols);
}

Tiles Passes::load_tiles(const std::string& tile, const std::vector<NodeId>& inputs) {
  Tiles tiles;
  for (const NodeId input : inputs) {
    const Node& node = program_.nodes[input];
    std::string& name = tile_names_[input];
    const bool is_first = name.empty();
    if (is_first)
      name = expressions_.names().claim(expressions_.parameter(node.as<action::Input>().operand) +
                                        "_tile");
    tiles[input] = name;
    if (const auto stash = stashes_.find(input); stash != stashes_.end()) {
      out_.add("auto {} = {}.{}(tile);", name, stash->second, is_first ? "load" : "load_again");
      continue;
    }
    const std::string place = plan_.in_slabs() ? panels_.of(node.as<action::Input>().operand)
                                               : expressions_.place_of(input);
    const std::optional<NodeId> guard = program_.guard_of(node);
    const std::size_t operand = node.as<action::Input>().operand;
    if (plan_.realigns(program_.operands[operand])) {
      out_.add("auto {} = load_realigned<{}>({}, {});", name, operand, tile, place);
      to_realign_.push_back(name);
    } else if (!guard) {
      out_.add("auto {} = {}.load({});", name, tile, place);
    } else if (!varies_by_column(program_.nodes[*guard].axes)) {
      const std::string is_needed = expressions_.row_value(*guard);
      out_.add("auto {} = {}.load({}, [&](auto) {{ return {}; }});", name, tile, place, is_needed);
    } else {
      const Pass condition(program_, {*guard});
      expressions_.declare_invariants(condition);
      out_.open("auto {} = {}.load({}, [&](auto at) {{", name, tile, place);
      write_return(condition);
    }
  }
  return tiles;
}

void Passes::write_local_groups(const Pass& pass, const std::string& tile, const Tiles& tiles) {
  for (const NodeId id : pass.groups) {
    if (is_held(*schedule_.domain_of(id)) && !held_groups_.insert(id).second) continue;
    const Node& node = program_.nodes[id];
    const std::string& name = expressions_.names().variable(id);
    const std::string parameters = expressions_.parameters_of(id);
    out_.add("LocalGroups<{0}, {1}, {2}> {3}({2}{4});",
             plan_name(schedule_, *schedule_.domain_of(id)), node.as<action::Reduce>().by->number(),
             node.reduction()->cuda.type, name, parameters.empty() ? "{}" : parameters);
    out_.open("{}.for_each([&](auto at) {{", tile);
    write_body(schedule_.inner_passes.at(id), tiles, [&](auto value) {
      out_.add("{}.add(at, {});", name, join({value, value + node.reduction()->operands()}, ", "));
    });
    out_.add("{}.merge();", name);
  }
}

}  // namespace rowjit::detail
