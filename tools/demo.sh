#!/usr/bin/env bash
# Sets up, builds, and takes a cluster softmax from source to a checked result.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
set_up
build all -DROWJIT_BUILD_TESTS=OFF

cd "$root"
step() { printf '\n$ %s\n' "$*"; "$@"; }
kernel=(softmax --cols 131072 --dtype bf16 --rows 4 --cluster 8)

step build/rowjit precompile "${kernel[@]}"
step build/rowjit source "${kernel[@]}"
step "$python" tools/random_rows.py 4 131072 build/demo/x.npy

run=(build/rowjit run softmax x=build/demo/x.npy --dtype bf16 --cluster 8 -o build/demo --check)
report=$(step build/rowjit doctor)
echo "$report"
if grep -q '^gpu *ok' <<<"$report"; then
  step "${run[@]}"
  printf '\nThe kernel ran on the GPU, and its result matches float64.\n'
else
  step "${run[@]}" --device cpu
  printf '\nThe kernel was compiled and cached, but NOT run: there is no usable GPU here.\n'
  printf 'The result above comes from the CPU interpreter.\n'
fi
