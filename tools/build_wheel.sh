#!/usr/bin/env bash
# Builds a manylinux_2_28 wheel, with a toolchain from conda-forge. Needs micromamba.
# Usage: build_wheel.sh [PYTHON_VERSION [FOLDER]]
# The defaults are 3.12, whose wheel serves later versions too, and dist/.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
version=${1:-3.12}
folder=$(realpath -m "${2:-$root/dist}")
toolchain=$deps/wheel-$version
conda_environment "$toolchain" --file "$root/tools/wheel/environment.yml" "python=$version"

# Some flags of a user's own, such as -march=native, would make a wheel that runs only here.
unset CFLAGS CXXFLAGS CPPFLAGS LDFLAGS PYTHONPATH
export PATH=$toolchain/bin:$PATH CMAKE_PREFIX_PATH=$toolchain CXX=x86_64-conda-linux-gnu-g++
export LDFLAGS="-static-libstdc++ -static-libgcc"

# The build's packages are installed here, and not in a passing environment, for their notices.
python=$toolchain/bin/python
export PIP_ROOT_USER_ACTION=ignore
pip_install auditwheel build wheel
pip_install -r <(cd "$root" && "$python" -c \
  'import build; print(*build.ProjectBuilder(".").build_system_requires, sep="\n")')

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
# A source archive has none of the checkout's ignored files, and can take the notices.
"$python" -m build --sdist --no-isolation --outdir . "$root"
mkdir source
tar --extract --file rowjit-*.tar.gz --directory source --strip-components 1
"$python" -X utf8 "$root/tools/wheel/notices.py" >source/NOTICE
sed -i '/^\[project\]$/a license-files = ["NOTICE"]' source/pyproject.toml
"$python" -m build --wheel --no-isolation --outdir built source \
  -Ccmake.define.OPENSSL_USE_STATIC_LIBS=ON

# The compiler adds a search path into the toolchain.
"$python" -m wheel unpack --dest unpacked built/*.whl
patchelf --remove-rpath unpacked/*/rowjit/{_native*.so,bin/rowjit}
"$python" -m wheel pack unpacked/*

# This fails if a file needs more of the system than the tag allows.
"$python" -m auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir "$folder" ./*.whl
