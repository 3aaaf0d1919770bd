#!/usr/bin/env bash
# Installs what is missing, builds Yoke, and trains a CNN on Fashion-MNIST.
# Arguments go to `yoke train`: deploy/quickstart.sh --workers 2 epochs=1
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

need_build_packages dataset-fashion-mnist
say "building"
run_bazel build //cli:yoke
stop_bazel

# Each run gets a folder of its own.
output=runs/fashion-mnist
for ((copy = 2; ; copy++)); do
    [[ -e $output ]] || break
    output=runs/fashion-mnist-$copy
done
say "running: bazel-bin/cli/yoke train examples/fashion-mnist.yaml output=$output $*"
exec "$root/bazel-bin/cli/yoke" train "$root/examples/fashion-mnist.yaml" "output=$output" "$@"
