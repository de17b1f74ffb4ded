#!/usr/bin/env bash
# Builds a wheel from a source archive, as pip does for a user, then installs and tests it.
# Arguments go to pytest: `tools/test_python.sh -k norm`.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
set_up
set_up_python

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$python" -m build --outdir "$work" "$root"
pip_install --force-reinstall --no-deps "$work"/rowjit-*.whl

# JAX's tests have a process of their own, to show that they need no PyTorch.
ran=0
for suite in python jax; do
  status=0
  "$python" -m pytest -ra "$root/tests/$suite" "$@" || status=$?
  # The arguments may select nothing of one suite, for which pytest's status is 5.
  case $status in 0) ran=1 ;; 5) ;; *) exit "$status" ;; esac
done
[ "$ran" = 1 ]
