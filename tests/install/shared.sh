#!/usr/bin/env bash
# Builds rowjit inside another project, as a shared library under ThreadSanitizer, and runs many
# threads against it. Then installs that library and uses it. One build serves all of this, because
# building is what takes the time.
# Usage: shared.sh MOCK_DRIVER [CMAKE_ARGUMENTS...]
source "$(dirname "$0")/common.sh"

sanitizer=-fsanitize=thread
if ! "$CXX" $sanitizer -x c++ - -o "$work/probe" <<<'int main() {}'; then
  sanitizer=
elif setarch -R "$work/probe"; then
  # Older sanitizers fail, though not every time, where the kernel randomizes many address bits.
  launch() { setarch -R "$@"; }
else
  for _ in {1..20}; do "$work/probe" || { sanitizer= && break; }; done
fi
export CFLAGS=$sanitizer CXXFLAGS="$sanitizer -O0 -g1"
export TSAN_OPTIONS=halt_on_error=1

build_project "$here/embedding" embedding -DBUILD_SHARED_LIBS=ON -DCHECKOUT="$checkout" \
  -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 -DMOCK_DRIVER="$1" "${@:2}"
build=$work/embedding/build
[ ! -e "$build/compile_commands.json" ] || fail "rowjit turned on compile_commands.json"
launch "$build/threads" "$work/threads"

"$CMAKE" --install "$build" --prefix "$work/unasked" >/dev/null
[ ! -e "$work/unasked" ] || fail "rowjit joined the enclosing project's installation"
"$CMAKE" "$build" -DROWJIT_INSTALL=ON >/dev/null
install_and_move "$build"
check_find_package -DCMAKE_DISABLE_FIND_PACKAGE_OpenSSL=ON
check_pkg_config

release=$(pkg-config --modversion rowjit)
readelf --dynamic "$work/from_c" | grep -F "[librowjit.so.${release%.*}]"

exports_of "$libdir/librowjit.so" >"$work/exports"
mapfile -t objects < <(find "$build/rowjit" -name '*.o')
public_functions_in "${objects[@]}" >"$work/public"
printf '_ZT%sN6rowjit5ErrorE\n' I S V >>"$work/public"
forbid "something public is not exported" -vxFf "$work/exports" "$work/public"
# Whether a public class's constant has a symbol is up to the compiler.
forbid "internals are exported" -vxF -f "$work/public" -e _ZN6rowjit4Dims8max_rankE "$work/exports"

[ -n "$sanitizer" ] ||
  { echo "skipped: ThreadSanitizer cannot run here; all passed without it" && exit 77; }
