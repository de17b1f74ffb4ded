#include "cli/run_call.hpp"

#include <algorithm>
#include <cmath>

#include "cli/npy.hpp"
#include "ops/catalog/catalog.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

namespace fs = std::filesystem;
using detail::reject;

// With no axes, so that it serves every row.
HostTensor tensor_of(const std::string& name, const std::string& number, DType dtype) {
  HostTensor tensor(dtype, {});
  const double value =
      std::visit([](auto any) { return static_cast<double>(any); }, parse_number(name, number));
  tensor.set(0, value);
  const bool is_lost =
      is_whole(dtype) ? tensor.at(0) != value : std::isfinite(value) && std::isinf(tensor.at(0));
  if (is_lost) reject("{} is {}, which cannot hold {}", name, name_of(dtype), number);
  return tensor;
}

}  // namespace

RunCall::RunCall(const KernelOptions& kernel, const RunOptions& options)
    : choice_(kernel.base()), info_(operation(request().op)), output_dir_(options.output_dir) {
  if (output_dir_.empty()) reject("run needs -o DIR, the folder for the outputs");
  take_dtype(kernel.dtypes);
  for (const std::string& input : options.inputs) add_input(input);
  describe_inputs();
  require_gradient();
  take_shape(kernel.cols);
  add_outputs();

  const PlanChoices pins = choice_.request.plan;
  choice_.request = request_for(request().op, host_arguments());
  choice_.request.plan = pins;
  plan_of(choice_.request);  // throws for impossible pins, whichever the device
}

std::vector<Argument> RunCall::arguments_at(const std::function<std::byte*(Tensor&)>& locate) {
  std::vector<Argument> arguments;
  for (auto& [name, tensor] : tensors_) {
    arguments.push_back(
        {name, View{locate(tensor), tensor.host.dtype, view_shape(name, tensor.host.shape)}});
  }
  choice_.append_scalars(arguments);
  return arguments;
}

std::vector<Argument> RunCall::host_arguments() {
  return arguments_at([](Tensor& tensor) { return tensor.host.bytes.data(); });
}

void RunCall::take_dtype(const std::vector<std::string>& dtypes) {
  if (dtypes.size() > 1) reject("run takes one --dtype");
  if (dtypes.empty()) return;
  const DType dtype = parse_dtype(dtypes.front());
  // The other commands need an 8-bit dtype that a formula declares. No other input follows it.
  if (dtype <= DType::bf16) {
    dtype_ = dtype;
  } else if (dtype != info_.operands.front().dtype) {
    reject("--dtype must be f32, f16 or bf16, not {}", name_of(dtype));
  }
}

void RunCall::add_input(const std::string& assignment) {
  const auto [name, value] = split_assignment("run", assignment);
  const Operand& operand = operand_named(info_, name);
  if (operand.role == Role::output && !detail::is_table(operand)) {
    reject("{0} is an output; run writes it to {1}", name, file_for(name).string());
  }
  if (operand.is_number()) return choice_.set_number(operand, value);
  if (tensors_.contains(name)) reject("{} is given twice", name);
  const std::optional<DType> dtype = dtype_for(operand);
  if (operand.may_be_shared && is_number(value)) {
    const DType usual = operand.dtype.value_or(DType::f32);
    tensors_.emplace(name, Tensor{Role::input, {}, tensor_of(name, value, dtype.value_or(usual))});
  } else {
    // A boolean mask that followed --dtype would be added to the logits.
    const bool keeps_booleans = std::ranges::count(operand.dtypes, DType::boolean) != 0;
    tensors_.emplace(name, Tensor{operand.role, value, read_npy(value, dtype, keeps_booleans)});
  }
}

// What --set says of this input goes before the only dtype that it can have, and that before
// --dtype.
std::optional<DType> RunCall::dtype_for(const Operand& operand) const {
  const auto& options = request().options;
  const auto set = options.find(operand.name);
  const std::string word = set == options.end() ? "true" : detail::lowercase(set->second);
  if (word == "false") reject("{0} is given, but --set leaves {0} out", operand.name);
  if (word != "true") return parse_dtype(word);
  if (operand.dtypes.size() == 1) return operand.dtypes.front();
  return operand.dtype ? std::nullopt : dtype_;
}

// The request has the inputs that were given, and no others.
void RunCall::describe_inputs() {
  Request& request = choice_.request;
  for (const Operand& operand : info_.operands) {
    const bool is_optional_table =
        detail::is_table(operand) && operand.presence != Presence::required;
    if ((operand.role == Role::output && !is_optional_table) || operand.is_number()) continue;
    const auto given = tensors_.find(operand.name);
    if (given != tensors_.end()) {
      const DType dtype = given->second.host.dtype;
      if (&operand == &info_.operands.front()) {
        request.dtype = dtype;
      } else {
        request.options[operand.name] = name_of(dtype);
      }
    } else if (operand.presence == Presence::required) {
      reject("{0} needs {1}=FILE.npy", info_.name, operand.name);
    } else {
      request.options.emplace(operand.name, "false");
    }
  }
}

// Each gradient that a backward takes may be optional, but with none it would give only zeros.
void RunCall::require_gradient() const {
  if (!info_.name.ends_with("_backward")) return;
  std::vector<std::string> missing;
  for (const Operand& operand : info_.operands) {
    if (operand.role == Role::output || operand.presence != Presence::usually_present ||
        !operand.name.starts_with('d')) {
      continue;
    }
    if (tensors_.contains(operand.name)) return;
    missing.push_back(operand.name + "=FILE.npy");
  }
  if (!missing.empty()) reject("{} needs {}", info_.name, detail::alternatives(missing));
}

void RunCall::take_shape(const std::vector<std::string>& cols) {
  const Operand& first = info_.operands.front();
  if (first.role == Role::output) {
    take_shape_of_winners(cols);
  } else {
    if (!cols.empty())
      reject("{} takes no --cols: {} gives the length of a row", name(), first.name);
    shape_ = input_with_rows(first).host.shape;
  }
  choice_.request.cols = detail::cols_of(info_, shape_.back());
}

// The backward of a selection has only the winners, which tell all but the length of a row.
void RunCall::take_shape_of_winners(const std::vector<std::string>& cols) {
  if (cols.size() != 1) reject("{} needs one --cols, the length of a row", name());
  const auto is_values = [](const Operand& operand) {
    return operand.extent == Extent::per_winner && !operand.dtype;
  };
  const HostTensor& values = input_with_rows(*std::ranges::find_if(info_.operands, is_values)).host;
  const Operand& k = *std::ranges::find_if(info_.operands, &Operand::is_compiled);
  if (!choice_.scalars.contains(k.name)) choice_.set_number(k, std::to_string(values.shape.back()));
  choice_.request.dtype = values.dtype;
  shape_ = values.shape;
  shape_.back() = parse_integer("cols", cols.front());
}

const RunCall::Tensor& RunCall::input_with_rows(const Operand& operand) const {
  const Tensor& tensor = tensors_.at(operand.name);
  if (tensor.host.shape.empty()) {
    reject("{} holds one number, but rows need at least one axis", tensor.source.string());
  }
  return tensor;
}

void RunCall::add_outputs() {
  const std::vector<Operand> operands = operands_of(request());
  for (const Operand& operand : operands) {
    if (operand.is_number()) continue;
    if (!tensors_.contains(operand.name)) {
      if (operand.role == Role::input) reject("{0} is set, so give {0}=FILE.npy", operand.name);
      if (detail::is_table(operand)) {
        reject("{0} writes only some rows of {1}, so it needs the others: {1}=FILE.npy", name(),
               operand.name);
      }
      const Shape shape = output_shape(operand.name, winners_of(operands));
      tensors_.emplace(operand.name, Tensor{Role::output, {}, {operand.dtype.value(), shape}});
    }
    if (operand.role == Role::input) continue;
    require_writable(tensors_.at(operand.name).file = file_for(operand.name));
  }
}

Shape RunCall::output_shape(const std::string& name, std::int64_t winners) const {
  const detail::Operation& operation = detail::find_operation(request().op);
  const auto given = [&](std::size_t operand) -> std::optional<Shape> {
    if (operand == 0) return shape_;
    const auto tensor = tensors_.find(operation.operands[operand].name);
    return tensor != tensors_.end() ? std::optional(tensor->second.host.shape) : std::nullopt;
  };
  const std::size_t output = detail::operand_index(operation, name);
  const auto model = detail::contract_of(operation).shape_model(
      output, operation.signature(request().dtype, request().options));
  if (model && given(*model)) return given(*model).value();
  return detail::shape_of(operation, output, given, std::identity(), winners);
}

void RunCall::require_writable(const fs::path& file) const {
  std::error_code missing;
  if (fs::is_directory(file, missing)) reject("the output {} is a folder", file.string());
  for (const auto& [name, tensor] : tensors_) {
    if (fs::equivalent(file, tensor.source, missing)) {
      reject("the output {} would replace the input {}; choose another -o", file.string(), name);
    }
  }
}

fs::path RunCall::file_for(const std::string& name) const { return output_dir_ / (name + ".npy"); }

// NumPy allows more axes than a view has. Past that, those that the rows lie along become one.
Shape RunCall::view_shape(const std::string& name, const Shape& shape) const {
  const Shape leading = shape_for(Extent::per_row, shape_);
  if (std::max(shape_.size(), shape.size()) <= Dims::max_rank || shape.empty() ||
      operand_named(info_, name).extent == Extent::per_column ||
      detail::names_axes(info_.operands.front())) {
    return shape;
  }
  const auto rest = std::ranges::mismatch(leading, shape);
  if (rest.in1 != leading.end()) {
    reject("{} has shape {}, {} has {}", name, detail::shape_text(shape),
           info_.operands.front().name, detail::shape_text(shape_));
  }
  Shape flat{element_count(leading)};
  flat.insert(flat.end(), rest.in2, shape.end());
  return flat;
}

}  // namespace rowjit::tools
