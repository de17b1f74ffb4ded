// The call that the words of `rowjit run` stand for.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>

#include "cli/commands.hpp"
#include "cli/host_tensor.hpp"

namespace rowjit::tools {

class RunCall {
 public:
  struct Tensor {
    Role role;
    std::filesystem::path source;  // of an input, unless it is a number, or a table that is written
    HostTensor host;
    std::filesystem::path file{};  // where an output goes
  };

  // Reads the inputs and makes room for the outputs. Throws unless the call is valid.
  RunCall(const KernelOptions& kernel, const RunOptions& options);

  const Request& request() const { return choice_.request; }
  const std::string& name() const { return info_.name; }
  std::map<std::string, Tensor>& tensors() { return tensors_; }

  // With each tensor where `locate` says that it is.
  std::vector<Argument> arguments_at(const std::function<std::byte*(Tensor&)>& locate);
  std::vector<Argument> host_arguments();

 private:
  void take_dtype(const std::vector<std::string>& dtypes);
  void add_input(const std::string& assignment);
  std::optional<DType> dtype_for(const Operand& operand) const;
  void describe_inputs();
  void require_gradient() const;
  void take_shape(const std::vector<std::string>& cols);
  void take_shape_of_winners(const std::vector<std::string>& cols);
  const Tensor& input_with_rows(const Operand& operand) const;
  void add_outputs();
  Shape output_shape(const std::string& name, std::int64_t winners) const;
  void require_writable(const std::filesystem::path& file) const;
  std::filesystem::path file_for(const std::string& name) const;
  Shape view_shape(const std::string& name, const Shape& shape) const;

  KernelChoice choice_;
  OperationInfo info_;
  std::filesystem::path output_dir_;
  std::optional<DType> dtype_;
  Shape shape_;  // of the first operand
  std::map<std::string, Tensor> tensors_;
};

}  // namespace rowjit::tools
