#!/usr/bin/env bash
# Installs the main build, and uses it as other projects would.
# Usage: installed.sh BUILD_DIR
source "$(dirname "$0")/common.sh"

install_and_move "$1"
check_find_package
check_pkg_config
"$prefix/bin/rowjit" cache list | grep "rms_norm of 7168 columns"

# With BUILD_SHARED_LIBS there is no archive, and shared.sh checks the exports.
[ ! -e "$libdir/librowjit.so" ] || exit 0

# A user's shared library that holds all of rowjit. Some of the standard library's templates stay
# visible, as they do in any C++ code.
eval "libraries=($(pkg-config --libs rowjit))"
"$CC" -shared -o "$work/plugin.so" -Wl,--no-undefined \
  -Wl,--whole-archive "$libdir/librowjit.a" -Wl,--no-whole-archive "${libraries[@]}"
exports_of "$work/plugin.so" >"$work/exports"
public_functions_in "$libdir/librowjit.a" >"$work/public"
forbid "a public function is hidden" -vxFf "$work/exports" "$work/public"
grep -vxFf "$work/public" "$work/exports" | c++filt >"$work/others"
forbid "internals are visible" -E 'rowjit::detail|fmt::|nlohmann::' "$work/others"
