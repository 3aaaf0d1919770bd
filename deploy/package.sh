#!/usr/bin/env bash
# Makes an archive that runs from wherever it is unpacked. Its hosts need a glibc as new as the
# toolchain's and, for GPUs, NVIDIA's driver and libraries. release.sh makes one for old hosts.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

usage() { echo "Usage: deploy/package.sh [FILE.tar.xz]    (default: yoke.tar.xz)"; }

case $#:${1:-} in
0:) archive=yoke.tar.xz ;;
1:--help | 1:-h) usage; exit 0 ;;
1:[!-]*.tar.xz) archive=$1 ;;
*) usage >&2; exit 2 ;;
esac
[[ -w $(dirname -- "$archive") ]] || die "cannot write $archive; name a folder that is yours"

need_build_packages binutils patchelf xz-utils
staging=$(mktemp -d)
trap 'rm -rf "$staging" "$archive.partial"' EXIT
tree=$staging/yoke
"$root/deploy/install.sh" --bundle --prefix "$tree"

tar -c -C "$staging" --owner=0 --group=0 --sort=name yoke | run_tool xz -T0 >"$archive.partial"
mv -- "$archive.partial" "$archive"

glibc=$(run_tool objdump -p "$tree"/{bin/*,lib/libyoke.so,lib/yoke/*} | grep -o 'GLIBC_[0-9.]*' |
    sort -V | tail -n 1)
builds=$(find "$tree/lib/yoke" -name 'libyoke_cuda*' -printf '%f\n' | sort | tr -dc '0-9\n' | xargs)
say "wrote $archive, $(du -h -- "$archive" | cut -f 1), for hosts with glibc ${glibc#*_} or later"
if [[ -n $builds ]]; then
    say "it has builds for CUDA ${builds// / and }; on a host with a GPU, run yoke/bin/yoke-gpu-check"
else
    say "it has no GPU backend, since no toolkit was found; deploy/toolkits.sh fetches them"
fi
