// The command line: flags and help. The subcommands do the rest.
#include <CLI/CLI.hpp>
#include <cstdio>

#include "bench/bench.hpp"
#include "cli/commands.hpp"
#include "cli/print.hpp"
#include "cli/signals.hpp"
#include "rowjit/runtime.hpp"
#include "support/errors.hpp"
#include "support/text.hpp"

namespace rowjit::tools {
namespace {

constexpr int exit_failure = 1;
constexpr int exit_bad_input = 2;

// Everything is taken as text, so that one parser with one wording serves manifests too.
CLI::Option* add_text(CLI::App& command, const std::string& name, std::string& text,
                      const std::string& type, const std::string& help) {
  const auto require_text = [](const std::string& value) {
    return value.empty() ? "is empty" : "";
  };
  return command.add_option(name, text, help)->type_name(type)->check(require_text);
}

CLI::Option* add_list(CLI::App& command, const std::string& name, std::vector<std::string>& list,
                      const std::string& type, const std::string& help) {
  return command.add_option(name, list, help)->type_name(type)->delimiter(',');
}

void add_backward(CLI::App& command, KernelOptions& kernel) {
  command.add_flag("--backward", kernel.backward, "Take the backward of OP");
}

void add_operation(CLI::App& command, KernelOptions& kernel, const std::string& help = "") {
  add_text(command, "OP", kernel.op, "",
           help.empty() ? "An operation from `rowjit ops`, or a FORMULA.row" : help);
  add_backward(command, kernel);
  add_list(command, "--set", kernel.settings, "NAME=VALUE",
           "Set a tensor operand to true, false or a dtype, or a scalar to a number")
      ->allow_extra_args(false);
  command.add_flag("--batch-invariant", kernel.batch_invariant,
                   "Give a row the same bits in any batch and at any address");
  add_text(command, "--cluster", kernel.cluster, "C", "Pin the blocks to a row: 1, 2, 4, 8 or 16");
  add_list(command, "--plan", kernel.pins, "NAME=VALUE",
           "Pin storage, vector_width, vectors_per_thread, threads_per_row, rows_per_block or "
           "blocks_per_sm")
      ->allow_extra_args(false);
}

void add_shape(CLI::App& command, KernelOptions& kernel, bool takes_lists,
               const std::string& rows_help) {
  const std::string more = takes_lists ? "; takes a list" : "";
  add_list(command, "--cols", kernel.cols, "N",
           "The length of a row, or a range of lengths as A..B" + more)
      ->allow_extra_args(takes_lists);
  add_list(command, "--dtype", kernel.dtypes, "T", "The dtype of x: f32, f16 or bf16" + more)
      ->allow_extra_args(takes_lists);
  add_text(command, "--rows", kernel.rows, "M", rows_help);
  add_text(
      command, "--alignment", kernel.alignment, "CLASS",
      "aligned, shifted or unaligned (default: that of contiguous tensors; for precompile, all)");
  add_list(command, "--strided", kernel.strided, "NAME",
           "The matrices whose last axis has another stride than 1")
      ->allow_extra_args(false);
  add_text(command, "--arch", kernel.arch, "ARCH",
           "The GPU's architecture, such as sm_80, sm_90, sm_100a or 12.0 (default: sm_90a; for "
           "bench and tune, the GPU's own)");
}

void add_timed_shape(CLI::App& command, KernelOptions& kernel) {
  add_shape(command, kernel, true, "The number of rows (default: enough for 1 GiB of x)");
  add_list(command, "--axis", kernel.axes, "NAME=SIZE",
           "The size of an axis that a formula names (default: the first takes the rest of the "
           "rows, and the others 32)")
      ->allow_extra_args(false);
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", formatted("rowjit {}", version()));
    app_.footer(
        "`rowjit COMMAND --help` tells more. Kernels are cached in $ROWJIT_CACHE_DIR, or "
        "else in ~/.cache/rowjit.");
    app_.allow_extras();
    app_.require_subcommand(0, 1);
    add_inspecting_commands();
    add_working_commands();
    add_tuning_command();
    add_upkeep_commands();
  }

  int execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      detail::reject("{}", error.what());
    }
    reject_extras(app_);
    for (const auto& [command, action] : actions_) {
      if (!command->parsed()) continue;
      reject_extras(*command);
      action();
      return status_;
    }
    print(stderr, "{}", app_.help());
    return exit_bad_input;
  }

 private:
  CLI::App& add(const std::string& name, const std::string& summary, const std::string& example,
                std::function<void()> action) {
    CLI::App* command = app_.add_subcommand(name, summary);
    command->footer("Example:\n  rowjit " + name + " " + example);
    actions_.emplace_back(command, std::move(action));
    return *command;
  }

  void add_inspecting_commands() {
    const std::string rows_help = "Selects the plan for few or for many rows (default: many)";
    CLI::App& ops = add("ops", "List the operations, with their inputs, outputs and options",
                        "rms_norm", [this] { show_operations(kernel_); });
    add_text(ops, "OP", kernel_.op, "", "Show this one alone, or a FORMULA.row");
    add_backward(ops, kernel_);

    CLI::App& source =
        add("source", "Print a kernel's source", "softmax --cols 131072 --dtype bf16",
            [this] { show_source(kernel_, emit_, file_); });
    add_operation(source, kernel_);
    add_shape(source, kernel_, false, rows_help);
    add_text(source, "--emit", emit_, "FORM", "cuda (default), ptx or cubin");
    add_text(source, "-o,--output", file_, "FILE", "Write to this file");

    CLI::App& plan = add("explain", "Show a kernel's plan, the reasons for it, and its resources",
                         "rms_norm --cols 7168 --dtype bf16 --set residual=true",
                         [this] { explain(kernel_, as_json_); });
    add_operation(plan, kernel_);
    add_shape(plan, kernel_, false, rows_help);
    plan.add_flag("--json", as_json_, "Print JSON");
  }

  void add_working_commands() {
    CLI::App& compile = add("precompile", "Compile kernels into the cache; needs no GPU",
                            "rms_norm --cols 4096,7168 --dtype bf16,f16\n  rowjit precompile "
                            "kernels.json --jobs 8\n  rowjit precompile kernels.json --check",
                            [this] { run_precompile(); });
    add_operation(compile, kernel_,
                  "An operation from `rowjit ops`, a FORMULA.row or a MANIFEST.json");
    add_shape(compile, kernel_, true, "Only the plan for this many rows (default: few and many)");
    compile.add_flag(
        "--check", only_checks_,
        "Only list what the cache lacks, and exit with 1 if there is any; needs no NVRTC");
    add_text(compile, "-j,--jobs", jobs_, "J", "Compile this many at once (default: one a core)");

    CLI::App& files = add("run", "Run an operation on .npy files",
                          "cross_entropy x=logits.npy target=labels.npy -o out --check",
                          [this] { status_ = run(kernel_, run_); });
    add_operation(files, kernel_);
    files.add_option("INPUTS", run_.inputs, "NAME=FILE.npy for a tensor, NAME=NUMBER for a scalar")
        ->type_name("");
    add_text(files, "-o,--output", run_.output_dir, "DIR", "Write each output to DIR/NAME.npy");
    add_list(files, "--dtype", kernel_.dtypes, "T",
             "Convert the inputs, but for targets, to f32, f16 or bf16 (default: as in the files)")
        ->allow_extra_args(false);
    add_list(files, "--cols", kernel_.cols, "N",
             "The length of a row, if no input has it (topk_backward)")
        ->allow_extra_args(false);
    add_text(files, "--device", run_.device, "DEVICE",
             "cuda (default), or cpu for the interpreter");
    files.add_flag("--check", run_.check, "Compare the outputs with the float64 interpreter's");

    CLI::App& timing = add("bench", "Time kernels beside the GPU's copy and read ceilings",
                           "softmax --cols 50257 --dtype bf16\n  rowjit bench --suite forward",
                           [this] { run_bench(); });
    add_operation(timing, kernel_);
    add_timed_shape(timing, kernel_);
    add_text(timing, "--suite", suite_, "NAME",
             "quick (the default without OP), forward, backward, fused, steps or host");
    add_text(timing, "--json", file_, "FILE", "Also write the results to this file");
  }

  void run_precompile() {
    if (only_checks_) {
      status_ = check_precompiled(kernel_, jobs_);
    } else {
      precompile(kernel_, jobs_);
    }
  }

  void run_bench() const {
    // Beside a kernel, any suite is a mistake that `bench` names.
    if (suite_ == "host" && kernel_ == KernelOptions{}) return bench_host(file_);
    bench(kernel_, suite_, file_);
  }

  void add_tuning_command() {
    CLI::App& tuning =
        add("tune", "Find and store the fastest plan for this model of GPU",
            "rms_norm --cols 7168 --dtype bf16 --rows 32\n  rowjit tune kernels.json",
            [this] { tune(kernel_, jobs_, file_); });
    add_operation(tuning, kernel_,
                  "An operation from `rowjit ops`, a FORMULA.row or a MANIFEST.json");
    add_timed_shape(tuning, kernel_);
    add_text(tuning, "-j,--jobs", jobs_, "J", "Compile this many at once (default: one a core)");
    add_text(tuning, "--json", file_, "FILE", "Also write every plan's time to this file");
  }

  void add_upkeep_commands() {
    CLI::App& cache = add("cache", "List, verify, prune or clear the disk cache", "verify",
                          [this] { status_ = manage_cache(cache_action_); });
    add_text(cache, "ACTION", cache_action_, "",
             "list (default); verify checksums; prune damaged entries and leftovers; clear all");
    add("doctor", "Check NVRTC, the cache, the driver and the GPU", "",
        [this] { status_ = doctor(); });
  }

  static void reject_extras(CLI::App& command) {
    const std::vector<std::string> extras = command.remaining();
    const auto word = std::ranges::find_if(extras, [](const auto& extra) { return extra != "--"; });
    if (word == extras.end()) return;
    std::vector<std::string> known;
    if (word->starts_with('-')) {
      for (const CLI::Option* option : command.get_options()) {
        for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
      }
      detail::reject("{}", detail::unknown_name("option", word->substr(0, word->find('=')), known));
    }
    for (const CLI::App* subcommand : command.get_subcommands([](CLI::App*) { return true; })) {
      known.push_back(subcommand->get_name());
    }
    if (known.empty()) detail::reject("unexpected argument {}", detail::quote(*word));
    detail::reject("{}", detail::unknown_name("command", *word, known));
  }

  CLI::App app_{"Generates, compiles and runs CUDA kernels for row-wise reductions.", "rowjit"};
  std::vector<std::pair<CLI::App*, std::function<void()>>> actions_;
  int status_ = 0;

  KernelOptions kernel_;
  RunOptions run_;
  std::string emit_ = "cuda";
  std::string file_;
  std::string jobs_;
  std::string suite_;
  std::string cache_action_ = "list";
  bool as_json_ = false;
  bool only_checks_ = false;
};

int complain(const char* message, int status) {
  std::fflush(stdout);
  std::fprintf(stderr, "rowjit: %s\n", message);
  return status;
}

}  // namespace
}  // namespace rowjit::tools

int main(int argc, char** argv) {
  using namespace rowjit::tools;
  try {
    clean_up_on_signals();
    const int status = CommandLine().execute(argc, argv);
    if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
    return complain("cannot write to standard output", exit_failure);
  } catch (const rowjit::Error& error) {
    const bool is_bad_input = error.kind() == rowjit::ErrorKind::invalid_argument;
    return complain(error.what(), is_bad_input ? exit_bad_input : exit_failure);
  } catch (const std::bad_alloc&) {
    return complain("out of memory", exit_failure);
  } catch (const std::exception& error) {
    return complain(error.what(), exit_failure);
  }
}
