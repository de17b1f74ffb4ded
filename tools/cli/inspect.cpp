// source and explain.
#include <unistd.h>

#include <cstdio>

#include "cli/commands.hpp"
#include "cli/kernel_json.hpp"
#include "cli/print.hpp"
#include "runtime/settings.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace rowjit::tools {
namespace {

Request request_of(const KernelOptions& kernel) {
  KernelChoice choice = kernel.one();
  // The runtime would add this by itself, but what is printed from the request must have it too.
  choice.request.batch_invariant |= detail::Settings::of({}).batch_invariant;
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
