# shellcheck shell=bash
# Functions that install what is missing, and nothing else. The other scripts here source this file.
# System packages need root or sudo; everything else goes into .deps/ in the checkout.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
deps=$root/.deps
python=python3
[ ! -x "$deps/venv/bin/pip" ] || python=$deps/venv/bin/python

has() { command -v "$1" >/dev/null; }

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# Each argument names one need as apt/dnf/pacman, or once if they agree.
install_packages() {
  [ $# -gt 0 ] || return 0
  local need apt dnf pacman for_apt=() for_dnf=() for_pacman=()
  for need in "$@"; do
    IFS=/ read -r apt dnf pacman <<<"$need"
    for_apt+=("$apt") for_dnf+=("${dnf:-$apt}") for_pacman+=("${pacman:-$apt}")
  done
  if has apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      "${for_apt[@]}"
  elif has dnf; then
    as_root dnf install -y "${for_dnf[@]}"
  elif has pacman; then
    as_root pacman -S --needed --noconfirm "${for_pacman[@]}"
  else
    echo "Install your distribution's packages for these, then run this again: ${for_apt[*]}" >&2
    return 1
  fi
}

# Installs for $python. The system's own is first replaced by an environment in .deps/.
pip_install() {
  if [ "$python" = python3 ]; then
    python3 -c 'import ensurepip' 2>/dev/null ||
      install_packages python3-venv/python3-pip/python-pip ca-certificates
    python3 -m venv "$deps/venv"
    python=$deps/venv/bin/python
  fi
  "$python" -m pip install --quiet --disable-pip-version-check "$@"
}

is_at_least() { [ "$(printf '%s\n' "$1" "$2" | sort -V | head -n 1)" = "$2" ]; }

has_header() { "$CXX" -E -x c++ - <<<"#if !__has_include(<$1>)
#error
#endif" >/dev/null 2>&1; }

set_up_compiler() {
  if [ -z "${CXX:-}" ]; then
    has g++ || install_packages g++/gcc-c++/gcc
    CXX=g++
    if ! is_at_least "$(g++ -dumpversion)" 12; then
      has g++-12 || install_packages g++-12/gcc-toolset-12/gcc
      CXX=g++-12
      export CC=gcc-12
    fi
  fi
  export CXX
}

set_up_libraries() {
  local needs=()
  has python3 || needs+=(python3/python3/python)
  has cmake || needs+=(cmake)
  has make || needs+=(make)
  has_header fmt/format.h || needs+=(libfmt-dev/fmt-devel/fmt)
  has_header nlohmann/json.hpp || needs+=(nlohmann-json3-dev/json-devel/nlohmann-json)
  has_header CLI/CLI.hpp || needs+=(libcli11-dev/cli11-devel/cli11)
  has_header openssl/sha.h || needs+=(libssl-dev/openssl-devel/openssl)
  install_packages "${needs[@]}"

  if ! is_at_least "$(cmake --version | awk 'NR == 1 { print $3 }')" 3.25; then
    pip_install 'cmake>=3.25'
    PATH=$deps/venv/bin:$PATH
  fi
}

# Sets cuda_root to a CUDA 13 toolkit, or else to NVIDIA's wheels for NVRTC and the headers.
set_up_cuda() {
  local wheels=$deps/cuda/nvidia/cu13
  for cuda_root in "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda /opt/cuda "$wheels"; do
    [ -f "$cuda_root/include/nvrtc.h" ] && [ -f "$cuda_root/include/cudaTypedefs.h" ] &&
      [ -e "$cuda_root/lib64/libnvrtc.so.13" -o -e "$cuda_root/lib/libnvrtc.so.13" ] && return
  done
  echo "There is no CUDA 13 toolkit; fetching NVRTC and the CUDA headers from NVIDIA's wheels." >&2
  pip_install --upgrade --no-deps --target "$deps/cuda" \
    nvidia-cuda-nvrtc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88
}

set_up_tests() {
  local needs=()
  has_header catch2/catch.hpp || has_header catch2/catch_all.hpp || needs+=(catch2/catch-devel/catch2)
  "$CXX" -fsanitize=address,undefined -x c++ - -o /dev/null <<<'int main() {}' 2>/dev/null ||
    needs+=(g++/libasan/gcc g++/libubsan/gcc)
  "$CXX" -fsanitize=thread -x c++ - -o /dev/null <<<'int main() {}' 2>/dev/null ||
    needs+=(g++/libtsan/gcc)
  has pkg-config || needs+=(pkg-config/pkgconf-pkg-config/pkgconf)
  install_packages "${needs[@]}"
  "$python" -c 'import ml_dtypes, numpy, pytest' 2>/dev/null || pip_install ml_dtypes numpy pytest
}

# Sets nvrtc_12 to a folder with the oldest NVRTC that rowjit supports.
set_up_old_nvrtc() {
  nvrtc_12=$deps/cuda12/nvidia/cuda_nvrtc/lib
  [ -e "$nvrtc_12/libnvrtc.so.12" ] ||
    pip_install --upgrade --no-deps --target "$deps/cuda12" nvidia-cuda-nvrtc-cu12==12.4.127
}

python_include_dir() { "$python" -c 'import sysconfig; print(sysconfig.get_path("include"))'; }

set_up_python_headers() {
  [ -f "$(python_include_dir)/Python.h" ] || install_packages python3-dev/python3-devel/python
}

# For testing and linting the Python package. PyTorch and JAX are the oldest releases that it
# supports.
set_up_python() {
  set_up_python_headers
  pip_install --no-compile build expecttest matplotlib nanobind pytest torch==2.11.0 \
    transformers==5.17.0 accelerate==1.15.0 peft==0.22.0 jax==0.10.2
}

# Makes the environment in the folder $1, unless it is there. Further arguments name its packages.
conda_environment() {
  [ ! -e "$1/complete" ] || return 0
  if ! has micromamba; then
    echo "This needs micromamba, for packages from conda-forge: see https://mamba.readthedocs.io" >&2
    return 1
  fi
  rm -rf "$1"
  micromamba create --quiet --yes --no-rc --channel conda-forge --prefix "$@"
  touch "$1/complete"
}

set_up() {
  set_up_compiler
  set_up_libraries
  set_up_cuda
}

# Builds a target in build/. Further arguments, and those in $CMAKE_ARGS, go to CMake.
build() {
  local more
  read -ra more <<<"${CMAKE_ARGS:-}"
  cmake -S "$root" -B "$root/build" -DCUDAToolkit_ROOT="$cuda_root" "${more[@]}" "${@:2}"
  cmake --build "$root/build" --parallel "$(nproc)" --target "$1"
}
