// ops, source and explain.
#include <unistd.h>

#include <cstdio>

#include "cli/commands.hpp"
#include "cli/kernel_json.hpp"
#include "cli/print.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace rowjit::tools {
namespace {

std::string_view shape_of(const Operand& operand) {
  switch (operand.extent) {
    case Extent::scalar: return operand.is_number() ? "number" : "[]";
    case Extent::per_row: return "[rows]";
    case Extent::per_column: return "[cols]";
    case Extent::matrix: break;
  }
  return "[rows, cols]";
}

std::string defaults_of(const Operand& operand) {
  if (operand.is_number()) return formatted(" (default {:g})", operand.default_value);
  const std::string dtype =
      operand.dtype ? formatted("{} by default", name_of(*operand.dtype)) : "";
  if (operand.presence == Presence::required) return dtype.empty() ? "" : formatted(" ({})", dtype);
  const std::string usual = operand.presence == Presence::usually_absent ? "off"
                            : operand.needs.empty()                      ? "on"
                                                    : formatted("on with {}", operand.needs);
  return formatted(" (optional, {}{}{})", usual, dtype.empty() ? "" : "; ", dtype);
}

void show(const OperationInfo& info) {
  print("{}: {}\n", info.name, info.summary);
  for (const Operand& operand : info.operands) {
    print("  {:3} {:19} {:12}  {}{}\n", operand.role == Role::input ? "in" : "out", operand.name,
          shape_of(operand), operand.summary, defaults_of(operand));
  }
  print("\n");
}

Request request_of(const KernelOptions& kernel) {
  const KernelChoice choice = kernel.one();
  for (const auto& scalar : choice.scalars) {
    if (choice.request.options.contains(scalar.first)) continue;
    print(stderr, "note: {} is passed at each launch, so one kernel serves every value\n",
          scalar.first);
  }
  return choice.request;
}

// Only compiling tells whether the first plan stands, but reading its source should need no NVRTC.
std::string cuda_source(const Request& request) {
  try {
    return default_runtime().kernel(request).source();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::invalid_argument) throw;
    print(stderr, "note: this source has not been compiled: {}\n", error.what());
    return source_of(request);
  }
}

}  // namespace

void show_operations(const std::string& only) {
  for (const OperationInfo& info : only.empty() ? operations() : std::vector{operation(only)}) {
    show(info);
  }
  print(
      "--set NAME=true or NAME=false switches an optional tensor, and --set NAME=DTYPE gives "
      "a tensor\na dtype other than that of x. `rowjit run` has the inputs that it is given.\n");
}

void show_source(const KernelOptions& kernel, const std::string& emit, const std::string& file) {
  index_of_name("form", emit, {"cuda", "ptx", "cubin"});
  const Request request = request_of(kernel);
  std::string content;
  if (emit == "cubin") {
    if (file.empty() && isatty(STDOUT_FILENO) != 0)
      detail::reject("a cubin is binary; give -o FILE");
    const Kernel compiled = default_runtime().kernel(request);
    content.assign(reinterpret_cast<const char*>(compiled.cubin().data()), compiled.cubin().size());
  } else {
    content = emit == "ptx" ? default_runtime().kernel(request).ptx() : cuda_source(request);
  }
  if (file.empty()) {
    std::fwrite(content.data(), 1, content.size(), stdout);
  } else {
    detail::write_file(file, content);
  }
}

void explain(const KernelOptions& kernel, bool as_json) {
  const Request request = request_of(kernel);
  const Kernel compiled = default_runtime().kernel(request);
  nlohmann::ordered_json facts = kernel_json(request, compiled);
  if (as_json) {
    facts["reasons"] = compiled.plan().reasons;
    print("{}\n", facts.dump(2));
    return;
  }
  for (const auto& fact : facts.items()) {
    std::string text = fact.value().dump();
    std::erase_if(text, [](char c) { return c == '"' || c == '{' || c == '}'; });
    std::ranges::replace(text, ',', ' ');
    print("{:20}{}\n", fact.key(), text);
  }
  print("\n");
  for (const std::string& reason : compiled.plan().reasons) print("{}\n", reason);
}

}  // namespace rowjit::tools
