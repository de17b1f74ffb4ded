#include "jit/find_nvrtc.hpp"

#include <vector>

#include "support/files.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* library_name = "libnvrtc.so.13";

std::vector<fs::path> usual_places() {
  std::vector<fs::path> places;
  const auto add_toolkit = [&](const fs::path& root) {
    for (const char* folder : {"lib64", "lib"}) places.push_back(root / folder / library_name);
  };
  if (const fs::path built_with = ROWJIT_NVRTC_DIR; !built_with.empty()) {
    places.push_back(built_with / library_name);
  }
  places.emplace_back(library_name);
  if (const std::string home = environment("CUDA_HOME"); !home.empty()) add_toolkit(home);
  add_toolkit("/usr/local/cuda");
  return places;
}

}  // namespace

SharedLibrary open_nvrtc() {
  if (const fs::path named = environment("ROWJIT_NVRTC"); !named.empty()) {
    std::error_code missing;
    try {
      return SharedLibrary(
          fs::absolute(fs::is_directory(named, missing) ? named / library_name : named));
    } catch (const Error& error) {
      fail(ErrorKind::unavailable, "cannot open the NVRTC that ROWJIT_NVRTC names: {}",
           error.what());
    }
  }
  std::vector<std::string> failures;
  for (const fs::path& place : usual_places()) {
    try {
      return SharedLibrary(place);
    } catch (const Error& error) {
      failures.emplace_back(error.what());
    }
  }
  fail(ErrorKind::unavailable,
       "cannot find {}; install the CUDA 13 toolkit or the nvidia-cuda-nvrtc wheel, and set "
       "ROWJIT_NVRTC to the library's folder. Tried:\n  {}",
       library_name, join(failures, "\n  "));
}

void open_nvrtc_builtins(const fs::path& nvrtc, int major, int minor) {
  const std::string name = formatted("libnvrtc-builtins.so.{}.{}", major, minor);
  std::error_code missing;
  const fs::path beside = fs::weakly_canonical(nvrtc, missing).parent_path() / name;
  try {
    const SharedLibrary builtins(fs::exists(beside, missing) ? beside.string() : name);
  } catch (const Error& error) {
    fail(ErrorKind::unavailable, "{} needs {} beside it: {}", nvrtc.string(), name, error.what());
  }
}

}  // namespace rowjit::detail
