#include "xla_module.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "call/numbers.hpp"
#include "launch.hpp"
#include "ops/catalog/catalog.hpp"
#include "runtime/spec.hpp"
#include "xla_handler.hpp"

namespace rowjit::python::xla {
namespace {

using detail::Contract;
using Sizes = std::vector<std::int64_t>;

// A call with no data. Each operand is a number, or a pair of a dtype's name and a shape.
class AbstractCall {
 public:
  AbstractCall(const Contract& contract, const nb::dict& operands) {
    for (const auto [name, value] : operands) {
      const std::size_t index =
          detail::operand_index(contract.operation, nb::cast<std::string_view>(name));
      const Operand& operand = contract.operation.operands[index];
      if (!operand.is_number()) {
        add_tensor(index, value);
        if (operand.role == Role::input) inputs.add(index, views[index].dtype);
        continue;
      }
      if (PyFloat_Check(value.ptr())) {
        given.set(index, nb::cast<double>(value));
      } else {
        given.set(index, nb::cast<std::int64_t>(value));
      }
      if (operand.presence == Presence::required ||
          nb::cast<double>(value) != operand.default_value) {
        inputs.add(index, operand.dtype.value());
      }
    }
  }

  AbstractCall(const AbstractCall&) = delete;
  AbstractCall& operator=(const AbstractCall&) = delete;

  detail::Given given;
  detail::Signature inputs;
  detail::OperandSet tensors;
  std::array<View, detail::max_operands> views;

 private:
  void add_tensor(std::size_t index, nb::handle type) {
    // A check looks at addresses too. These are aligned and apart, as XLA's will be.
    constexpr int spacing_log2 = 48;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is read there.
    void* address = reinterpret_cast<void*>((index + 1) << spacing_log2);
    views[index] = {address, parse_dtype(nb::cast<std::string_view>(type[0])),
                    nb::cast<Sizes>(type[1])};
    given.set(index, views[index]);
    tensors.add(index);
  }
};

// By the names of the package's Operand.
nb::dict facts_of(const Contract& contract, std::size_t index) {
  const Operand& operand = contract.operation.operands[index];
  nb::dict facts;
  facts["name"] = operand.name;
  facts["is_output"] = operand.role == Role::output;
  facts["is_number"] = operand.is_number();
  facts["is_real"] = operand.dtype == DType::f32;
  facts["is_required"] = contract.required.has(index);
  facts["has_rows"] = detail::varies_by_row(operand.extent);
  facts["has_columns"] = detail::varies_by_column(operand.extent);
  facts["may_be_shared"] = operand.may_be_shared;
  facts["is_summed"] = detail::is_summed(operand);
  facts["is_table"] = detail::is_table(operand);
  facts["takes_f32"] = std::ranges::count(detail::valid_dtypes(operand), DType::f32) != 0;
  facts["axes"] = operand.form != nullptr ? operand.form->axes : std::vector<std::string>();
  facts["indexed"] = operand.form != nullptr ? operand.form->indexed : std::nullopt;
  return facts;
}

nb::list all_facts(const Contract& contract) {
  nb::list operands;
  for (std::size_t i = 0; i < contract.operation.operands.size(); ++i) {
    operands.append(facts_of(contract, i));
  }
  return operands;
}

std::string_view output_dtype(const Contract& contract, const nb::dict& operands,
                              std::string_view output) {
  const AbstractCall call(contract, operands);
  return name_of(
      contract.usual_dtype(detail::operand_index(contract.operation, output), call.inputs));
}

Sizes output_shape(const Contract& contract, const nb::dict& operands, std::string_view name) {
  const detail::Operation& operation = contract.operation;
  const AbstractCall call(contract, operands);
  const std::size_t output = detail::operand_index(operation, name);
  if (const auto model = contract.shape_model(output, call.inputs)) {
    return {call.views[*model].shape.begin(), call.views[*model].shape.end()};
  }
  const auto given = [&](std::size_t index) -> std::optional<std::span<const std::int64_t>> {
    if (!call.tensors.has(index)) return std::nullopt;
    return call.views[index].shape;
  };
  std::int64_t k = 0;
  if (const auto index = contract.compiled_number) {
    k = detail::bind_number(operation, operation.operands[*index], call.given[*index]).integer;
  }
  return detail::shape_of(operation, output, given, std::identity(), k);
}

std::size_t scratch_for(const Contract& contract, const nb::dict& operands) {
  const AbstractCall call(contract, operands);
  return detail::scratch_bytes(contract.operation, call.given);
}

bool is_separable(const Contract& contract, const nb::dict& operands) {
  using detail::action::SumKind;
  using detail::action::SumRows;
  const detail::Operation& operation = contract.operation;
  const AbstractCall call(contract, operands);
  const detail::Program program = operation.program(operation.bind(call.given).signature());
  const auto knows_other_rows = [](const detail::Node& node) {
    const auto* sum = std::get_if<SumRows>(&node.action);
    return std::holds_alternative<detail::action::RowNumber>(node.action) ||
           (sum != nullptr && sum->kind == SumKind::early);
  };
  const auto has_parts = [&](const detail::Output& output) {
    const Operand& operand = program.operands[output.operand];
    if (detail::is_table(operand)) return false;
    return !detail::is_summed(operand) ||
           std::holds_alternative<SumRows>(program.nodes[output.value].action);
  };
  return std::ranges::none_of(program.nodes, knows_other_rows) &&
         std::ranges::all_of(program.outputs, has_parts);
}

nb::tuple wiring_for(const Contract& contract, const nb::dict& operands,
                     const std::vector<std::string>& wanted) {
  const detail::Operation& forward = contract.operation;
  const AbstractCall call(contract, operands);
  detail::RecordedCall recorded{forward, call.inputs, call.tensors & contract.outputs, {}};
  for (const std::string& name : wanted) recorded.wanted.add(detail::operand_index(forward, name));
  const auto by_name = [&](const detail::OperandMap& map) {
    nb::dict names;
    for (std::size_t i = 0; i < forward.operands.size(); ++i) {
      if (const auto to = map[i]) {
        names[nb::cast(forward.operands[i].name)] = contract.backward->operands[*to].name;
      }
    }
    return names;
  };
  const detail::Wiring wiring = contract.wire(recorded);
  return nb::make_tuple(by_name(wiring.values), by_name(wiring.gradients));
}

}  // namespace

void define(nb::module_& module) {
  module.def("xla_cuda_handler", [] { return nb::capsule(cuda_handler(current_runtime())); });
  module.def("xla_cpu_handler", [] { return nb::capsule(cpu_handler()); });
  module.def("xla_use_reference", allow_interpreter);
  nb::class_<Contract>(module, "Contract")
      .def_static(
          "with_id",
          [](std::string_view id) { return detail::contract_of(detail::find_operation(id)); })
      .def_prop_ro("name", [](const Contract& self) { return self.operation.name; })
      .def_prop_ro("backward", [](const Contract& self) { return self.operation.backward; })
      .def_prop_ro("lack_of_backward",
                   [](const Contract& self) { return self.operation.lack_of_backward; })
      .def_prop_ro(
          "names_axes",
          [](const Contract& self) { return detail::names_axes(self.operation.operands.front()); })
      .def("operands", all_facts)
      .def("output_dtype", output_dtype)
      .def("output_shape", output_shape)
      .def("scratch_bytes", scratch_for)
      .def("is_separable", is_separable)
      .def("wire", wiring_for);
}

}  // namespace rowjit::python::xla
