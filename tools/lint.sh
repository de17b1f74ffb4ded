#!/usr/bin/env bash
# Runs the formatters' checks and the linters. Run tools/test.sh first: clang-tidy needs its build.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
cd "$root"

# Other versions format differently and have other checks.
needs=()
has clang-format-14 || needs+=(clang-format-14)
has clang-tidy-14 || needs+=(clang-tidy-14)
has git || needs+=(git)
install_packages "${needs[@]}"
pip_install ruff==0.14.0 mypy==1.18.2 numpy
set_up_python

files() { git ls-files -z --cached --others --exclude-standard "$@"; }

echo "clang-format"
files '*.cpp' '*.hpp' '*.cuh' | xargs -0 clang-format-14 --dry-run --Werror

echo "ruff and mypy"
"$python" -m ruff check .
"$python" -m ruff format --check .
# mypy keeps one core busy for minutes, so clang-tidy runs beside it.
files '*.py' '*.pyi' ':!tests' | xargs -0 "$python" -m mypy &
mypy=$!

echo "clang-tidy"
tidy() { clang-tidy-14 --quiet --config-file=.clang-tidy "$@" 2> >(grep -v 'warnings generated' >&2); }
export -f tidy
# Without fmt's definitions, which are not checked anyway, a file takes a third less time.
files '*.cpp' ':!src/python' |
  xargs -0 -n 1 -P "$(nproc)" bash -c 'tidy -p build --extra-arg=-UFMT_HEADER_ONLY "$0"'

# pip builds the Python module, so build/ has no commands for it.
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
tidy src/python/*.cpp -- -std=c++20 -Iinclude -isystem "$(python_include_dir)" \
  -isystem "$packages/nanobind/include" -isystem "$packages/torch/include/ATen"

# The device library is checked as the emulator builds it, through kernels that use every header.
build/rowjit source layer_norm --cols 50257 --dtype bf16 --cluster 4 -o build/lint_held.cpp
build/rowjit source rms_norm_backward --cols 4000000 --dtype bf16 -o build/lint_streamed.cpp
# All kernels of a program take the same parameters, whether they need them or not.
tidy --checks=-misc-unused-parameters build/lint_held.cpp build/lint_streamed.cpp \
  -- -std=c++20 -Itests/emulator -Itemplates
wait "$mypy"
echo "lint passed"
