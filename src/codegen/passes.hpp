// Writes the loops along a row, and the loads that they need.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "codegen/expressions.hpp"
#include "codegen/panels.hpp"

namespace rowjit::detail {

class Passes {
 public:
  // Writes statements with a pass's results, given the first.
  using Use = std::function<void(std::vector<std::string>::const_iterator)>;

  // What the loop over a streamed row has to know.
  struct Loop {
    std::vector<std::string> reductions{};  // that it adds to
    std::vector<Output> outputs{};          // that it stores
    std::string condition{};                // goes before it
  };

  Passes(const Schedule& schedule, const KernelPlan& plan, Expressions& expressions, Lines& out)
      : schedule_(schedule), plan_(plan), expressions_(expressions), out_(out) {}

  Panels& panels() { return panels_; }

  bool is_held() const { return plan_.storage == Storage::registers; }

  // A short domain is held even where the row streams past.
  bool is_held(const Domain& domain) const;

  // All the loads of a held row, but not the fence after them. For a streamed one, its stashes and
  // its short domains.
  void write_loads();

  // For the tiles that were loaded since the last call.
  void write_realigning();

  // Has `on_tile` write what a pass does with each tile, given that tile's name and its inputs.
  void write_tiles(const Pass& pass, const Loop& loop,
                   const std::function<void(const std::string&, const Tiles&)>& on_tile);

  // A pass over one tile. `condition` goes before its last visit.
  void write_visit(const Pass& pass, const std::string& tile, const Tiles& tiles, const Use& use,
                   std::string_view condition = "");

  // A whole sweep.
  void write_sweep(const Pass& pass, const Loop& loop, const Use& use);

  // The body of a lambda that takes `at`, and the line that closes it.
  void write_body(const Pass& pass, const Tiles& tiles, const Use& use,
                  std::string_view more_arguments = "");
  void write_return(const Pass& pass, const Tiles& tiles = {});

 private:
  std::string held_tile(const Domain& domain) const;
  Tiles load_tiles(const std::string& tile, const std::vector<NodeId>& inputs);
  void write_local_groups(const Pass& pass, const std::string& tile, const Tiles& tiles);

  const Schedule& schedule_;
  const Program& program_ = schedule_.program;
  const KernelPlan& plan_;
  Expressions& expressions_;
  Lines& out_;
  Panels panels_{schedule_, plan_, expressions_, out_};
  Tiles held_;
  std::map<NodeId, std::string> tile_names_;
  std::map<NodeId, std::string> stashes_;
  std::vector<std::string> to_realign_;
  std::set<NodeId> held_groups_;
};

}  // namespace rowjit::detail
