#include "codegen/panels.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace rowjit::detail {

void Panels::write_fetch(const std::vector<NodeId>& inputs, const std::vector<Output>& outputs) {
  std::vector<std::string> fetched;
  fetched.reserve(inputs.size());
  // After the last exchange, an output may be taking the input's place.
  const bool serves_picks = plan_.storage == Storage::registers && plan_.cluster == 1 &&
                            (outputs.empty() || schedule_.picks.back().empty());
  for (const NodeId id : inputs) {
    const std::size_t operand = schedule_.program.nodes[id].as<action::Input>().operand;
    fetched.push_back(declare(operand));
    if (serves_picks) expressions_.pick_from(operand, fetched.back());
  }
  for (const Output& output : outputs) declare(output.operand);
  out_.add("slab.fetch({});", join(fetched, ", "));
}

void Panels::write_back(const std::vector<Output>& outputs) {
  std::vector<std::string> written;
  written.reserve(outputs.size());
  for (const Output& output : outputs) written.push_back(of(output.operand));
  if (!written.empty()) out_.add("slab.write_back({});", join(written, ", "));
}

const std::string& Panels::declare(std::size_t operand) {
  const std::string& parameter = expressions_.parameter(operand);
  std::string& name = names_[operand];
  if (name.empty()) name = expressions_.names().claim(parameter + "_panel");
  const std::vector<std::size_t>& all = plan_.slabs.panels;
  out_.add("const auto {} = slab.panel({}, slabs.panels[{}]);", name, parameter,
           std::ranges::find(all, operand) - all.begin());
  return name;
}

}  // namespace rowjit::detail
