#!/usr/bin/env bash
# Installs what is missing, builds Yoke, and trains a CNN on Fashion-MNIST.
# Arguments go to `yoke train`: deploy/quickstart.sh --workers 2 epochs=1
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

need_build_packages
# shellcheck source=deploy/fashion_mnist.sh
source "$root/deploy/fashion_mnist.sh"
say "building"
run_bazel build //cli:yoke
stop_bazel

# Each run gets a folder of its own.
output=runs/fashion-mnist
for ((copy = 2; ; copy++)); do
    [[ -e $output ]] || break
    output=runs/fashion-mnist-$copy
done
settings=("output=$output")
if [[ $YOKE_FASHION_MNIST != "$debian_fashion_mnist" ]]; then
    settings+=("data.train.x=$YOKE_FASHION_MNIST/train-images-idx3-ubyte.gz"
        "data.train.y=$YOKE_FASHION_MNIST/train-labels-idx1-ubyte.gz"
        "data.valid.x=$YOKE_FASHION_MNIST/t10k-images-idx3-ubyte.gz"
        "data.valid.y=$YOKE_FASHION_MNIST/t10k-labels-idx1-ubyte.gz")
fi
say "running: bazel-bin/cli/yoke train examples/fashion-mnist.yaml ${settings[*]} $*"
exec "$root/bazel-bin/cli/yoke" train "$root/examples/fashion-mnist.yaml" "${settings[@]}" "$@"
