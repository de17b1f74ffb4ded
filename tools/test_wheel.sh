#!/usr/bin/env bash
# Installs a wheel of build_wheel.sh for two versions of Python, and uses it where there is nothing
# else but glibc 2.28 and a C++ runtime: no compiler, no toolkit and no network. Needs micromamba.
# Usage: test_wheel.sh WHEEL [PYTHON_VERSION...]
set -euo pipefail
source "$(dirname "$0")/setup.sh"
wheel=$(realpath "${1:?usage: test_wheel.sh WHEEL [PYTHON_VERSION...]}")
versions=("${@:2}")
[ $# -gt 1 ] || versions=(3.12 3.14)

conda_environment "$deps/sandbox" bubblewrap libstdcxx sysroot_linux-64=2.28
system=(--ro-bind "$deps/sandbox/x86_64-conda-linux-gnu/sysroot/lib64" /lib64)
# NVIDIA's NVRTC needs these, and the manylinux tag promises them.
for library in libstdc++.so.6 libgcc_s.so.1; do
  system+=(--ro-bind "$deps/sandbox/lib/$library" "/usr/lib64/$library")
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
for version in "${versions[@]}"; do
  bare=$deps/python-$version
  conda_environment "$bare" "python=$version" pip
  venv=$work/$version
  "$bare/bin/python" -m venv --without-pip "$venv"
  "$bare/bin/python" -m pip --python "$venv/bin/python" install --quiet --only-binary :all: \
    --disable-pip-version-check "$wheel" numpy pytest
  "$deps/sandbox/bin/bwrap" --unshare-all --clearenv --setenv HOME /home --dir /home --tmpfs /tmp \
    --dev /dev --proc /proc "${system[@]}" --ro-bind "$bare" "$bare" \
    --ro-bind "$venv" "$venv" --ro-bind "$root/tests/wheel" /tests \
    "$venv/bin/python" -m pytest -ra -p no:cacheprovider /tests
done
