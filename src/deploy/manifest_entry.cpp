#include "deploy/manifest_entry.hpp"

#include <nlohmann/json.hpp>

#include "ops/catalog/formula_operations.hpp"
#include "rowjit/error.hpp"
#include "support/format.hpp"
#include "support/pins.hpp"

namespace rowjit::detail {
namespace {

using OrderedJson = nlohmann::ordered_json;

// More than few, however short they are.
constexpr int many_rows = 65536;

bool gives_signature(const Spec& spec, const std::map<std::string, std::string>& options) {
  try {
    Signature found = spec.operation->signature(spec.signature[0].value(), options);
    // An entry covers every special case.
    found.special_case = spec.signature.special_case;
    return found == spec.signature;
  } catch (const Error&) {
    return false;
  }
}

// Without those that go without saying.
OrderedJson options_of(const Spec& spec) {
  std::map<std::string, std::string> options = spec.operation->options(spec.signature);
  OrderedJson needed = OrderedJson::object();
  for (const auto& [name, text] : std::map(options)) {
    options.erase(name);
    if (gives_signature(spec, options)) continue;
    options[name] = text;
    // A dtype is a string; true, false and numbers are not.
    needed[name] = OrderedJson::accept(text) ? OrderedJson::parse(text) : OrderedJson(text);
  }
  return needed;
}

}  // namespace

std::string manifest_entry(const Spec& spec) {
  const Problem& problem = spec.problem;
  OrderedJson entry;
  if (const FormulaOperations* formula = spec.operation->formula) {
    entry = {{"formula", formula->text}, {"name", formula->forward.name}};
    if (spec.operation == &formula->backward) entry["backward"] = true;
  } else {
    entry["op"] = spec.operation->name;
  }
  entry["cols"] = problem.cols;
  if (problem.least_cols != 0)
    entry["cols"] = formatted("{}..{}", problem.least_cols, problem.cols);
  entry["dtype"] = name_of(spec.signature[0].value());
  if (const OrderedJson options = options_of(spec); !options.empty()) entry["options"] = options;
  if (!problem.strided.empty()) entry["strided"] = spec.strided_names();
  if (problem.choices != PlanChoices{}) {
    entry["plan"] = pins_as<OrderedJson>(problem.choices);
    entry["rows"] = problem.regime == Regime::few_rows ? 1 : many_rows;
    entry["alignment"] = name_of(problem.alignment);
  }
  if (problem.batch_invariant) entry["batch_invariant"] = true;
  entry["arch"] = problem.target->name;
  return entry.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

}  // namespace rowjit::detail
