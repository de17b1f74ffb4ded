// Builds generated source with the host compiler, against the host version of ptx.cuh.
#include "kernels/device.hpp"

#include <sanitizer/asan_interface.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "common/temp_dir.hpp"
#include "emulator/machine.hpp"
#include "runtime/sequence.hpp"
#include "support/files.hpp"
#include "support/shared_library.hpp"

// A fake stack for each of thousands of fibers would take gigabytes.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer looks for this name.
extern "C" const char* __asan_default_options() { return "detect_stack_use_after_return=0"; }

namespace rowjit::testing::device {
namespace {

using Entry = void (*)(detail::Step, void**);

// Few, so that a small batch has blocks take row after row.
constexpr int resident_clusters = 2;

void execute(std::vector<std::string> command) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
  pid_t child = 0;
  int status = 0;
  if (posix_spawn(&child, words[0], nullptr, nullptr, words.data(), environ) != 0 ||
      waitpid(child, &status, 0) != child || status != 0) {
    throw std::runtime_error(command[0] + " failed");
  }
}

Entry build(const detail::KernelSource& source, const detail::Target& target) {
  static const TempDir dir;
  static std::map<std::string, Entry> built;
  const std::string capability = formatted("-DEMULATED_CAPABILITY={}", target.compute_capability);
  Entry& entry = built[capability + source.text];
  if (entry != nullptr) return entry;

  const std::string stem = dir.path() / std::to_string(built.size());
  std::string text =
      source.text +
      R"(extern "C" [[gnu::visibility("default")]] void entry(unsigned char step, void** values) {)";
  for (const auto step : detail::all_steps) {
    if (entry_of(source, step).empty()) continue;
    text += formatted("\n  if (step == {}) call_kernel(rowjit::device::{}{}, values);",
                      static_cast<int>(step), step == detail::Step::companion ? "companion::" : "",
                      entry_of(source, step));
  }
  detail::write_file(stem + ".cpp", text + "\n}\n");
  const std::string root = ROWJIT_SOURCE_DIR;
  execute({ROWJIT_HOST_COMPILER, "-std=c++20", "-shared", "-fPIC", "-fvisibility=hidden",
           "-fsanitize=address,alignment,bounds", "-fno-sanitize-recover=all",
           "--param=asan-instrumentation-with-call-threshold=0", capability,
           "-I" + root + "/tests/emulator", "-I" + root + "/templates", stem + ".cpp", "-o",
           stem + ".so"});
  return entry = detail::SharedLibrary(stem + ".so").symbol<Entry>("entry");
}

}  // namespace

std::shared_ptr<std::byte> upload(std::span<const std::byte> bytes,
                                  const std::vector<bool>& allowed) {
  auto* memory = static_cast<std::byte*>(std::aligned_alloc(256, (bytes.size() + 255) / 256 * 256));
  std::ranges::copy(bytes, memory);
  for (auto gap = allowed.begin(); (gap = std::find(gap, allowed.end(), false)) != allowed.end();) {
    const auto end = std::find(gap, allowed.end(), true);
    ASAN_POISON_MEMORY_REGION(memory + (gap - allowed.begin()), end - gap);
    gap = end;
  }
  return {memory, std::free};
}

void download(std::span<std::byte> bytes, const std::byte* memory) {
  ASAN_UNPOISON_MEMORY_REGION(memory, bytes.size());
  std::copy_n(memory, bytes.size(), bytes.begin());
}

bool is_emulated() { return true; }

detail::KernelPlan launch(const detail::Spec& spec, const detail::Binding& binding) {
  const detail::Blueprint blueprint(spec);
  for_each_launch(
      blueprint, binding, resident_clusters, [&](const detail::Launch& launch, void** parameters) {
        const Entry entry = build(blueprint.source, *spec.problem.target);
        emulate({launch.blocks, launch.threads, launch.cluster, launch.shared_bytes, launch.parts},
                [&] { entry(launch.step, parameters); });
      });
  return blueprint.plan_of(companion_serves(blueprint, binding));
}

}  // namespace rowjit::testing::device
