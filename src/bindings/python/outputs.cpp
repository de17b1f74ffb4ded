#include "outputs.hpp"

#include <map>

namespace rowjit::python {

nb::tuple tuple_of(const std::vector<AnySize>& sizes) {
  nb::list list;
  for (const AnySize& size : sizes) list.append(size.value);
  return nb::tuple(list);
}

nb::object matrix_shape(const Operands& operands) {
  const NativeOperation& operation = operands.operation();
  const Torch& torch = Torch::instance();
  if (operands[0].is_valid() && torch.is_tensor(operands[0])) {
    return nb::getattr(operands[0], torch.shape_name);
  }
  const OutputRequest request(operands[0]);
  if (!request.shape.is_valid()) {
    detail::reject("{0}: no input gives the shape of {1}; pass {1}=(dtype, shape)",
                   operation.operation.name, operation.operand(0).name);
  }
  return nb::borrow(request.shape);
}

OperandSet kept_outputs(const Operands& operands, const detail::Signature& inputs) {
  const NativeOperation& operation = operands.operation();
  const detail::RecordedCall call{operation.operation, inputs, operands.results(),
                                  operands.tensor_inputs()};
  return (operation.wire(call).kept & operation.outputs) - operands.results();
}

nb::list describe_outputs(const NativeOperation& operation, const nb::dict& by_name, bool keeps) {
  const Operands operands(operation, by_name);
  nb::object k;
  if (const auto index = operation.compiled_number) {
    k = operands.numbers().has(*index)
            ? nb::borrow(operands[*index])
            : nb::int_(nb::float_(operation.operand(*index).default_value));
  }
  std::map<std::size_t, std::vector<AnySize>> shapes{
      {0, sizes_in<AnySize>(matrix_shape(operands))}};
  for (const std::size_t input : operands.tensor_inputs()) {
    shapes[input] = sizes_in<AnySize>(operands[input].attr("shape"));
  }
  const auto given = [&](std::size_t operand) -> std::optional<std::span<const AnySize>> {
    if (!shapes.contains(operand)) return std::nullopt;
    return shapes.at(operand);
  };
  const detail::Signature inputs = operands.signature();
  const Outputs<AnySize, decltype(given)> outputs{operands, inputs, given, AnySize(k)};
  const OperandSet kept = keeps ? kept_outputs(operands, inputs) : OperandSet();
  nb::list described;
  for (const OperandSet group : {operands.results(), kept}) {
    for (const std::size_t output : group) {
      const OutputRequest request(operands[output]);
      const nb::handle brought = request.tensor;
      described.append(brought.is_valid()
                           ? nb::make_tuple(brought.attr("shape"), brought.attr("dtype"), 0)
                           : nb::make_tuple(tuple_of(outputs.shape(output, request)),
                                            outputs.dtype(output, request), request.inner_axes));
    }
  }
  return described;
}

}  // namespace rowjit::python
