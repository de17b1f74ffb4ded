#pragma once

#include "support/shared_library.hpp"

namespace rowjit::detail {

// Opens the library that $ROWJIT_NVRTC names, as a file or its folder. Without that, opens the
// first of: the one found when rowjit was built, the loader's, $CUDA_HOME's, /usr/local/cuda's.
// NVRTC 13 goes before 12, unless the driver is too old for it.
SharedLibrary open_nvrtc();

// NVRTC opens its builtins by bare name, which fails off the loader's path unless they are open.
void open_nvrtc_builtins(const std::filesystem::path& nvrtc, int major, int minor);

}  // namespace rowjit::detail
