#!/usr/bin/env bash
# Makes the portable wheel and archive. They have both CUDA builds, and need only glibc 2.28 of a
# host and, for GPUs, NVIDIA's driver and libraries. Everything that builds them is conda-forge's.
set -euo pipefail
export YOKE_TOOLCHAIN=conda
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() { echo "Usage: deploy/release.sh [DIR]    (default: dist)"; }

case $#:${1:-} in
0:) output=dist ;;
1:--help | 1:-h) usage; exit 0 ;;
1:[!-]*) output=$1 ;;
*) usage >&2; exit 2 ;;
esac
if ! mkdir -p -- "$output" || [[ ! -w $output ]]; then
    die "cannot write to $output; name a folder that is yours"
fi

platform=manylinux_2_28_x86_64
tools=$cache/release-tools
staging=$(mktemp -d)
trap 'rm -rf "$staging"; stop_bazel &>/dev/null' EXIT

need_build_packages
need_environment "$tools" true auditwheel hatchling patchelf python=3.12
[[ -v YOKE_CUDA_TOOLKITS ]] || "$root/deploy/toolkits.sh"
builds=$(run_bazel query 'filter(libyoke_cuda, //kernels/cuda:all)')
[[ $builds == *cuda12* && $builds == *cuda13* ]] ||
    die "a release needs CUDA 12 and CUDA 13; list both in YOKE_CUDA_TOOLKITS, or unset it"

python() { env -u PYTHONHOME "PATH=$tools/bin:$PATH" "$tools/bin/python" -I "$@"; }
version=$(cd "$root" && python -m hatchling version)
"$root/deploy/package.sh" "$staging/yoke-$version-linux-x86_64.tar.xz"
(cd "$root" && python -m hatchling build -t wheel -d "$staging/untagged" >&2)

# auditwheel gives the tag only to a wheel that meets its rules. NVIDIA's libraries are the host's.
python -m auditwheel repair --plat "$platform" --only-plat --wheel-dir "$staging" \
    --exclude 'libcublas*' --exclude 'libcudnn*' "$staging"/untagged/*.whl ||
    die "the wheel does not meet the rules of $platform, for the reason above"
wheel=yoke-$version-py3-none-$platform.whl
contents=$(python -m zipfile -l "$staging/$wheel")
[[ $contents != *yoke.libs/* ]] ||
    die "auditwheel had to add a library that deploy/bundle.sh missed, so the archive lacks it"

for name in "yoke-$version-linux-x86_64.tar.xz" "$wheel"; do
    mv -- "$staging/$name" "$output"
    say "wrote $output/$name, $(du -h -- "$output/$name" | cut -f 1)"
done
