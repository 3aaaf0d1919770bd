#!/usr/bin/env bash
# Fetches whichever of the CUDA 12 and CUDA 13 toolkits the build does not find, with cuBLAS, cuDNN
# and NCCL, from conda-forge into ~/.cache/yoke. Each takes about 3 GB. To fetch only one, name it:
# deploy/toolkits.sh 12
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

versions=("$@")
((${#versions[@]} > 0)) || versions=(12 13)
for version in "${versions[@]}"; do
    [[ $version == 1[23] ]] || { echo "Usage: deploy/toolkits.sh [12] [13]" >&2; exit 2; }
done

[[ ! -v YOKE_CUDA_TOOLKITS ]] || die "the build tries only what YOKE_CUDA_TOOLKITS lists; unset it"
need_build_packages ca-certificates
found=$(run_bazel query 'filter(libyoke_cuda, //kernels/cuda:all)')
for version in "${versions[@]}"; do
    [[ $found != *cuda$version.so* ]] || continue
    [[ ! -e $cache/cuda$version/complete ]] ||
        die "the build cannot use $cache/cuda$version, and has said why; delete it to fetch it again"
    # cuDNN 9.11 dropped the older GPUs that the CUDA 12 build exists to support.
    cudnn='cudnn>=9'
    [[ $version == 13 ]] || cudnn='cudnn>=9,<9.11'
    say "installing CUDA $version into $cache/cuda$version"
    rm -rf "$cache/cuda$version"
    conda_forge create "$cache/cuda$version" "cuda-version=$version" cuda-nvcc-impl \
        cuda-cudart-static libcublas-dev nccl "$cudnn" || die "could not install CUDA $version"
    touch "$cache/cuda$version/complete"
    stop_bazel # Bazel looks for toolkits only when its server starts.
done
