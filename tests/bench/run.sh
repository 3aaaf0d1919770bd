#!/usr/bin/env bash
# Runs one of the benchmarks in docs/performance.md: run.sh [NAME] [ARGUMENT...]
# The default is quickstart. The arguments are the benchmark's own, and --help lists them.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/common.sh"

benchmark=quickstart
targets=()
if (($# > 0)) && [[ $1 != -* ]]; then
    benchmark=$1
    shift
fi
case $benchmark in
quickstart | accuracy) packages=(dataset-fashion-mnist) ;;
learning) packages=(dataset-fashion-mnist dict-foldoc) ;;
compute | memory | loader | overhead | trainers | launches) packages=() ;;
gpu_counts) packages=() targets=(//tests/gpu/fake_cuda //tests/gpu/fake_cuda:libcopy_counter.so) ;;
kernel_bytes) packages=() targets=(//tests/bench/traffic:count) ;;
cluster | host | costs | advice | recovery | host_loss | soak) packages=(iproute2) ;;
host_faults) packages=(iproute2) ;; # It also needs the sshd that tests/run.sh installs.
*)
    die "there is no benchmark \"$benchmark\"; choose quickstart, compute, memory, loader, learning," \
        "overhead, trainers, launches, cluster, host, costs, accuracy, advice, recovery, host_loss," \
        "host_faults, gpu_counts, kernel_bytes or soak"
    ;;
esac

need_build_packages "${packages[@]}"
# shellcheck source=tests/python.sh
source "$root/tests/python.sh"
need_model_libraries
need_modules safetensors
run_bazel build //cli:yoke //tests/bench:rates //tests/bench:load_samples //worker/client:libyoke.so \
    "${targets[@]}"
cd "$root"
exec "$python" -m "tests.bench.${benchmark/cluster/scenarios}" "$@"
