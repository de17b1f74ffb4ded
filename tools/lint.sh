#!/usr/bin/env bash
# Runs the formatters' checks and the linters. Run tools/test.sh first: this needs its build.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
cd "$root"

# Other versions format differently and have other checks. clang-tidy 22 is also four times as quick
# as earlier ones, because it skips the declarations of system headers.
needs=()
has clang-format-14 || needs+=(clang-format-14)
has clang-tidy-22 || needs+=(clang-tidy-22)
has git || needs+=(git)
install_packages "${needs[@]}"
pip_install ruff==0.14.0 mypy==1.18.2 numpy
set_up
set_up_python

files() { git ls-files -z --cached --others --exclude-standard "$@"; }

echo "clang-format"
files '*.cpp' '*.hpp' '*.cuh' '*.c' '*.h' | xargs -0 clang-format-14 --dry-run --Werror

echo "ruff and mypy"
"$python" -m ruff check .
"$python" -m ruff format --check .
# mypy keeps one core busy for minutes, so clang-tidy runs beside it.
files '*.py' '*.pyi' ':!tests' | xargs -0 "$python" -m mypy &
mypy=$!

echo "clang-tidy"
# The sanitizers' headers come with the compiler that builds the tests.
sanitizer_headers=$("${CXX:-g++}" -print-file-name=include)
tidy() {
  clang-tidy-22 --quiet --config-file=.clang-tidy --extra-arg="-idirafter$sanitizer_headers" "$@" \
    2> >(grep -v 'warnings generated' >&2)
}
export -f tidy
export sanitizer_headers
# clang-tidy needs a command for each file, and cannot read g++'s precompiled headers. Most of its
# time goes into headers, so it takes the library and the tools in CMake's large units.
rm -rf build/lint
cmake -S . -B build/lint -DCUDAToolkit_ROOT="$cuda_root" -DROWJIT_BUILD_TESTS=ON \
  -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON >/dev/null
mapfile -t units < <(find build/lint/src build/lint/tools -path '*/Unity/*.cxx')
{
  printf '%s\0' "${units[@]}"
  files '*.cpp' ':!src/bindings/python' | while IFS= read -rd '' file; do
    grep -qF "/$file\"" "${units[@]}" || printf '%s\0' "$file"
  done
} | xargs -0 -n 1 -P "$(nproc)" bash -c 'tidy --checks=-bugprone-suspicious-include -p build/lint "$0"'

# pip builds the Python module, so there are no commands for it.
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
tidy src/bindings/python/*.cpp -- -std=c++20 -Iinclude -Isrc -isystem "$cuda_root/include" \
  -isystem "$(python_include_dir)" \
  -isystem "$packages/nanobind/include" -isystem "$packages/torch/include/ATen" \
  -isystem "$packages/jaxlib/include"

# The device library is checked as the emulator builds it, through kernels that use every header.
build/rowjit source layer_norm --cols 50257 --dtype bf16 --cluster 4 -o build/lint_held.cpp
build/rowjit source rms_norm_backward --cols 4000000 --dtype bf16 --rows 1 -o build/lint_huge.cpp
build/rowjit source layer_norm_backward --cols 768 --dtype bf16 --strided x -o build/lint_slabs.cpp
build/rowjit source topk --cols 50257 --dtype f32 --rows 1 --set k=50 -o build/lint_topk.cpp
build/rowjit source gated_rms_norm_backward --cols 50257 --dtype bf16 -o build/lint_realigned.cpp
build/rowjit source quantized_rms_norm --cols 999 --dtype bf16 --set group_scale=true \
  -o build/lint_groups.cpp
build/rowjit source sample --cols 128256 --dtype f32 --rows 1 --set top_k=true --set top_p=true \
  --set probabilities=true -o build/lint_draws.cpp
build/rowjit source hadamard --cols 4096 --dtype bf16 -o build/lint_hadamard.cpp
# All kernels of a program take the same parameters, whether they need them or not.
tidy --checks=-misc-unused-parameters build/lint_*.cpp -- -std=c++20 -Itests/emulator -Itemplates
wait "$mypy"
echo "lint passed"
