# shellcheck shell=bash
# What the tests of both kinds of library share. They work in a temporary folder, outside the
# checkout, and take their compilers and flags from the usual environment variables.
set -euo pipefail
export LC_ALL=C

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
checkout=$(cd "$here/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
prefix="$work/moved prefix"
export ROWJIT_CACHE_DIR=$work/cache

for tool in "${CC:=cc}" pkg-config; do
  command -v "$tool" >/dev/null || { echo "skipped: needs $tool" && exit 77; }
done

fail() {
  echo "$1" >&2
  exit 1
}

# Usage: forbid COMPLAINT GREP_ARGUMENTS...
forbid() {
  local status=0
  grep "${@:2}" || status=$?
  [ "$status" = 1 ] || fail "$1"
}

# Runs a program that is linked with rowjit. A test may replace this.
launch() { "$@"; }

# Installs the build in $1, moves the result to $prefix, and sets $libdir.
install_and_move() {
  "$CMAKE" --install "$1" --prefix "$work/first" >/dev/null
  mv "$work/first" "$prefix"
  PKG_CONFIG_PATH=$(dirname "$(find "$prefix" -name rowjit.pc)")
  export PKG_CONFIG_PATH
  libdir=$(dirname "$PKG_CONFIG_PATH")
  local for_users=("$prefix/include" "$libdir/cmake" "$libdir/pkgconfig")
  forbid "users would need a private dependency" -rE 'fmt|nlohmann|<cuda|<nvrtc|<openssl' \
    "${for_users[@]}"
  forbid "the installation cannot move" -rF -e "$checkout" -e "$work" -e "$1" "${for_users[@]}"
}

# Builds a copy of the project in $1, in $work/$2. Further arguments go to CMake.
build_project() {
  cp -r "$1" "$work/$2"
  cp "$checkout/docs/examples/from_c.c" "$work/$2"
  "$CMAKE" -S "$work/$2" -B "$work/$2/build" --no-warn-unused-cli "${@:3}"
  "$CMAKE" --build "$work/$2/build" --parallel "$(nproc)"
}

check_c_example() {
  launch "$1" >"$work/output"
  grep -x "0.032 0.087 0.237 0.644" "$work/output"
  grep rowjit_softmax "$work/output"
}

check_find_package() {
  build_project "$checkout/docs/examples" examples -DCMAKE_PREFIX_PATH="$prefix" \
    -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON "$@"
  launch "$work/examples/build/inspect" | grep rowjit_rms_norm
  # The example returns 1 only if it has caught the library's Error.
  local status=0
  ROWJIT_NVRTC=$work/absent launch "$work/examples/build/inspect" || status=$?
  [ "$status" = 1 ] || fail "rowjit::Error was not caught"

  build_project "$here/c_only" c_only -DCMAKE_PREFIX_PATH="$prefix" "$@"
  check_c_example "$work/c_only/build/from_c"
}

check_pkg_config() {
  # pkg-config escapes the space in the prefix for a shell.
  local flags
  eval "flags=(${CFLAGS:-} $(pkg-config --cflags --libs rowjit))"
  "$CC" -std=c99 -pedantic -Wall -Wextra -Werror "$checkout/docs/examples/from_c.c" "${flags[@]}" \
    -Wl,-rpath,"$libdir" -o "$work/from_c"
  check_c_example "$work/from_c"
}

exports_of() { nm --dynamic --defined-only --format=just-symbols "$1" | sort; }

# Lists those in the objects or archives that are in namespace rowjit but not in rowjit::detail.
public_functions_in() {
  nm --defined-only "$@" | awk '$2 == "T" { print $3 }' | grep -E '^(rowjit_|_ZNK?6rowjit)' |
    grep -vE '^_ZNK?6rowjit6detail' | sort -u
}
