#!/usr/bin/env bash
# Sets up, builds, and runs the tests. Those that need a GPU are reported as skipped without one.
# Arguments go to CTest: `tools/test.sh -R emulated` runs one tier.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
set_up
set_up_tests
set_up_old_nvrtc
build all -DROWJIT_BUILD_TESTS=ON -DROWJIT_TEST_NVRTC_12="$nvrtc_12" \
  -DPython3_EXECUTABLE="$("$python" -c 'import sys; print(sys.executable)')"
ctest --test-dir "$root/build" --parallel "$(nproc)" --output-on-failure "$@"
