#include <algorithm>
#include <list>

#include "cli/commands.hpp"
#include "cli/npy.hpp"
#include "cli/print.hpp"
#include "gpu/gpu.hpp"
#include "support/elements.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

namespace fs = std::filesystem;
using detail::reject;

struct Tensor {
  Role role;
  fs::path file;
  HostTensor host;
};

// One operation's tensors, from the input files to the output files.
class Job {
 public:
  Job(const KernelOptions& kernel, const RunOptions& options)
      : choice_(kernel.base()), info_(operation(kernel.op)), output_dir_(options.output_dir) {
    if (output_dir_.empty()) reject("run needs -o DIR, the folder for the outputs");
    if (kernel.dtypes.size() > 1) reject("run takes one --dtype");
    if (!kernel.dtypes.empty()) dtype_ = parse_dtype(kernel.dtypes.front());
    if (dtype_ && detail::is_integer(*dtype_))
      reject("--dtype must be f32, f16 or bf16, not {}", name_of(*dtype_));
    for (const std::string& input : options.inputs) add_input(input);
    describe_inputs();
    add_outputs();

    const PlanChoices pins = choice_.request.plan;
    choice_.request = request_for(info_.name, host_arguments());
    choice_.request.plan = pins;
    plan_of(choice_.request);  // throws for impossible pins, whichever the device
  }

  void run_on_cpu() {
    print(stderr, "running {} on the CPU interpreter; no kernel is launched\n", info_.name);
    interpret(info_.name, host_arguments());
  }

  void run_on(const Gpu& gpu) {
    std::map<const Tensor*, DeviceMemory> memory;
    auto arguments = arguments_at([&](Tensor& tensor) {
      const std::span bytes(tensor.host.bytes);
      std::byte* data = (memory[&tensor] = gpu.allocate(bytes.size())).get();
      if (tensor.role == Role::output) std::ranges::fill(bytes, poison);
      gpu.upload(data, bytes);
      return data;
    });
    const DeviceMemory scratch = add_scratch(gpu, info_.name, arguments);
    const Kernel kernel = default_runtime().kernel(choice_.request);
    print(stderr, "running {} on {}; the kernel {}\n", info_.name, gpu.name(),
          kernel.from_disk() ? "came from the cache" : "was compiled");
    kernel.launch(arguments, gpu.stream());
    for (auto& [name, tensor] : tensors_) {
      if (tensor.role == Role::output) gpu.download(tensor.host.bytes, memory[&tensor].get());
    }
  }

  // No output takes its name until all are whole.
  void write_outputs() const {
    std::error_code error;
    fs::create_directories(output_dir_, error);
    if (error)
      detail::fail(ErrorKind::io, "cannot create {}: {}", output_dir_.string(), error.message());
    std::list<detail::PendingFile> files;
    for (const auto& [name, tensor] : tensors_) {
      if (tensor.role == Role::output)
        files.emplace_back(detail::behind_links(tensor.file), encode_npy(tensor.host));
    }
    for (detail::PendingFile& file : files) file.commit();
    for (const auto& [name, tensor] : tensors_) {
      if (tensor.role == Role::output) summarize(tensor);
    }
  }

  bool check_outputs() {
    bool passed = true;
    for (const OutputCheck& result : check(info_.name, host_arguments())) {
      if (result.mismatches == 0) {
        print("check passed: {} matches float64 in all {}; the largest error is {:.3g}\n",
              result.name, detail::counted(result.elements, "element"), result.largest_error);
      } else {
        print(stderr, "rowjit: check failed: {}\n", describe_failure(result));
        passed = false;
      }
    }
    return passed;
  }

 private:
  void add_input(const std::string& assignment) {
    const auto [name, value] = split_assignment("run", assignment);
    const Operand& operand = operand_named(info_, name);
    if (operand.role == Role::output) {
      reject("{0} is an output; run writes it to {1}", name, file_for(name).string());
    }
    if (operand.is_number()) return choice_.set_number(operand, value);
    if (tensors_.contains(name)) reject("{} is given twice", name);
    tensors_.emplace(name, Tensor{Role::input, value, read_npy(value, dtype_for(operand))});
  }

  // What --set says of this input goes before --dtype.
  std::optional<DType> dtype_for(const Operand& operand) const {
    const auto& options = choice_.request.options;
    const auto set = options.find(operand.name);
    const std::string word = set == options.end() ? "true" : detail::lowercase(set->second);
    if (word == "true") return operand.dtype ? std::nullopt : dtype_;
    if (word == "false") reject("{0} is given, but --set leaves {0} out", operand.name);
    return parse_dtype(word);
  }

  // The request has the inputs that were given, and no others.
  void describe_inputs() {
    Request& request = choice_.request;
    for (const Operand& operand : info_.operands) {
      if (operand.role == Role::output || operand.is_number()) continue;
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
    const Tensor& x = first();
    if (x.host.shape.empty())
      reject("{} holds one number, but rows need at least one axis", x.file.string());
    request.cols = x.host.shape.back();
  }

  void add_outputs() {
    for (const Operand& operand : operands_of(choice_.request)) {
      if (operand.is_number() || tensors_.contains(operand.name)) continue;
      if (operand.role == Role::input) reject("{0} is set, so give {0}=FILE.npy", operand.name);
      const fs::path file = file_for(operand.name);
      require_writable(file);
      tensors_.emplace(operand.name,
                       Tensor{Role::output, file, {operand.dtype.value(), output_shape(operand)}});
    }
  }

  const Tensor& first() const { return tensors_.at(info_.operands.front().name); }

  // A per-column output has a set of columns for each head if a per-column input does.
  Shape output_shape(const Operand& output) const {
    for (const Operand& operand : info_.operands) {
      const bool is_model = output.extent == Extent::per_column && operand.extent == output.extent;
      if (is_model && tensors_.contains(operand.name)) return tensors_.at(operand.name).host.shape;
    }
    return shape_for(output.extent, first().host.shape);
  }

  void require_writable(const fs::path& file) const {
    std::error_code missing;
    if (fs::is_directory(file, missing)) reject("the output {} is a folder", file.string());
    for (const auto& [name, tensor] : tensors_) {
      if (tensor.role == Role::input && fs::equivalent(file, tensor.file, missing)) {
        reject("the output {} would replace the input {}; choose another -o", file.string(), name);
      }
    }
  }

  fs::path file_for(const std::string& name) const { return output_dir_ / (name + ".npy"); }

  // NumPy allows more axes than a view has. Past that, those that x's rows lie along become one.
  Shape view_shape(const std::string& name, const Shape& shape) const {
    const Shape& x = first().host.shape;
    const Shape leading = shape_for(Extent::per_row, x);
    const Extent extent = operand_named(info_, name).extent;
    if (std::max(x.size(), shape.size()) <= Dims::max_rank || extent == Extent::per_column ||
        extent == Extent::scalar) {
      return shape;
    }
    const auto rest = std::ranges::mismatch(leading, shape);
    if (rest.in1 != leading.end()) {
      reject("{} has shape {}, x has {}", name, detail::shape_text(shape), detail::shape_text(x));
    }
    Shape flat{element_count(leading)};
    flat.insert(flat.end(), rest.in2, shape.end());
    return flat;
  }

  template <class Locate>
  std::vector<Argument> arguments_at(Locate locate) {
    std::vector<Argument> arguments;
    for (auto& [name, tensor] : tensors_) {
      arguments.push_back(
          {name, View{locate(tensor), tensor.host.dtype, view_shape(name, tensor.host.shape)}});
    }
    choice_.append_scalars(arguments);
    return arguments;
  }

  std::vector<Argument> host_arguments() {
    return arguments_at([](Tensor& tensor) { return tensor.host.bytes.data(); });
  }

  static void summarize(const Tensor& tensor) {
    const std::int64_t count = tensor.host.size();
    double total = 0;
    for (std::int64_t i = 0; i < count; ++i) total += tensor.host.at(i);
    print("{}: {} {}{}{}\n", tensor.file.string(), name_of(tensor.host.dtype),
          detail::shape_text(tensor.host.shape),
          tensor.host.dtype == DType::bf16 ? " saved as float32" : "",
          count == 0 ? "" : formatted(", mean {:.7g}", total / static_cast<double>(count)));
  }

  KernelChoice choice_;
  OperationInfo info_;
  fs::path output_dir_;
  std::optional<DType> dtype_;
  std::map<std::string, Tensor> tensors_;
};

std::unique_ptr<Gpu> open_gpu() {
  try {
    return std::make_unique<Gpu>();
  } catch (const Error& error) {
    detail::fail(error.kind(), "{}\n--device cpu runs the interpreter instead", error.what());
  }
}

}  // namespace

int run(const KernelOptions& kernel, const RunOptions& options) {
  index_of_name("device", options.device, {"cuda", "cpu"});
  Job job(kernel, options);
  if (options.device == "cpu") {
    job.run_on_cpu();
    if (options.check) {
      print(stderr, "note: the check uses this same interpreter, so it tests no kernel\n");
    }
  } else {
    job.run_on(*open_gpu());
  }
  job.write_outputs();
  return !options.check || job.check_outputs() ? 0 : 1;
}

}  // namespace rowjit::tools
