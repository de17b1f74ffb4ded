#include "jit/find_nvrtc.hpp"

#include <algorithm>
#include <vector>

#include "support/driver_library.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace rowjit::detail {
namespace {

namespace fs = std::filesystem;

// The newest first, unless the driver could not run its kernels.
std::vector<std::string> library_names() {
  std::vector<std::string> names{"libnvrtc.so.13", "libnvrtc.so.12"};
  if (DriverLibrary::version_if_any().value_or(13000) < 13000) std::ranges::reverse(names);
  return names;
}

std::vector<fs::path> places_of(const std::string& name, const fs::path& named) {
  std::error_code missing;
  if (fs::is_directory(named, missing)) return {fs::absolute(named / name)};
  if (!named.empty()) return {fs::absolute(named)};

  std::vector<fs::path> places;
  const auto add_toolkit = [&](const fs::path& root) {
    for (const char* folder : {"lib64", "lib"}) places.push_back(root / folder / name);
  };
  if (const fs::path built_with = ROWJIT_NVRTC_DIR; !built_with.empty()) {
    places.push_back(built_with / name);
  }
  places.emplace_back(name);
  if (const std::string home = environment("CUDA_HOME"); !home.empty()) add_toolkit(home);
  add_toolkit("/usr/local/cuda");
  return places;
}

}  // namespace

SharedLibrary open_nvrtc() {
  const fs::path named = environment("ROWJIT_NVRTC");
  std::vector<std::string> failures;
  for (const std::string& name : library_names()) {
    for (const fs::path& place : places_of(name, named)) {
      try {
        return SharedLibrary(place);
      } catch (const Error& error) {
        if (std::ranges::count(failures, error.what()) == 0) failures.emplace_back(error.what());
      }
    }
  }
  if (!named.empty()) {
    fail(ErrorKind::unavailable, "cannot open the NVRTC that ROWJIT_NVRTC names: {}",
         join(failures, "; "));
  }
  fail(ErrorKind::unavailable,
       "cannot find NVRTC; install the CUDA toolkit or the nvidia-cuda-nvrtc wheel, and set "
       "ROWJIT_NVRTC to the library's folder. Tried:\n  {}",
       join(failures, "\n  "));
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
