#!/usr/bin/env bash
# Builds Yoke and copies it to a folder, where it works without the checkout.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=deploy/bundle.sh
source "$root/deploy/bundle.sh"

usage() {
    echo "Usage: deploy/install.sh [--bundle] --prefix DIR"
    echo "Installs DIR/bin/yoke, DIR/lib/libyoke.so, DIR/include/yoke.h and DIR/share/yoke, with"
    echo "DIR/bin/yoke-gpu-check and a GPU backend in DIR/lib/yoke for each CUDA toolkit found."
    echo "--bundle adds the libraries that they need, so that DIR can be moved to another host."
}

# An installation must not depend on the conda toolchain, which is in a cache that users clear.
bundles=false
[[ $YOKE_TOOLCHAIN != conda ]] || bundles=true
if [[ ${1:-} == --bundle ]]; then
    bundles=true
    shift
fi
case $#:${1:-} in
2:--prefix) prefix=$2 ;;
1:--prefix=*) prefix=${1#*=} ;;
1:--help | 1:-h) usage; exit 0 ;;
*) prefix= ;;
esac
[[ -n $prefix ]] || { usage >&2; exit 2; }
# The shell leaves a tilde alone after --prefix=.
[[ $prefix != "~" && $prefix != "~"/* ]] || prefix=$HOME${prefix:1}
if ! mkdir -p -- "$prefix" || [[ ! -w $prefix ]]; then
    die "cannot write to $prefix; choose a folder of your own, such as ~/.local"
fi

if $bundles; then need_build_packages binutils patchelf; else need_build_packages; fi
build_products
# Bazel is asked, since bazel-bin may still hold a backend for a toolkit that has been removed.
builds=$(run_bazel query 'filter(libyoke_cuda, //kernels/cuda:all)')
stop_bazel
built=$root/bazel-bin
install -D -m 755 -t "$prefix/bin" "$built/cli/yoke" "$built/tests/gpu/check/yoke-gpu-check"
rm -rf "$prefix"/lib/yoke/{libyoke_cuda*.so,*-yoke.so*} "$prefix/share/yoke/licences"
mkdir -p "$prefix/lib/yoke"
[[ -n $builds ]] || say "no CUDA toolkit was found, so there is no GPU backend; see docs/gpus.md"
for build in $builds; do
    install -D -m 755 -t "$prefix/lib/yoke" "$built/kernels/cuda/${build#*:}"
done
install -D -m 644 -t "$prefix/share/yoke" "$root"/tests/gpu/check/*.py
rm -rf "$prefix/share/yoke/python/yoke" # An upgrade must not leave old modules behind.
for module in "$root"/python/yoke/{*.py,*/*.py,py.typed}; do
    install -D -m 644 "$module" "$prefix/share/yoke/${module#"$root"/}"
done
install -D -m 755 -t "$prefix/lib" "$built/worker/client/libyoke.so"
install -D -m 644 -t "$prefix/include" "$built/worker/client/yoke.h"
install -D -m 644 -t "$prefix/share/yoke/examples" "$root"/examples/*.{yaml,c}
for example in "$root"/examples/pytorch/*; do
    [[ ! -f $example ]] || install -D -m 644 -t "$prefix/share/yoke/examples/pytorch" "$example"
done
install -D -m 755 -t "$prefix/share/yoke/deploy" "$root"/deploy/start_{ps,worker}.sh
install -D -m 644 -t "$prefix/share/yoke/deploy" "$root"/deploy/{find_yoke.sh,yoke.sbatch}
install -D -m 644 -t "$prefix/share/yoke/deploy/systemd" "$root"/deploy/systemd/*.service
install -D -m 644 -t "$prefix/share/yoke/docs" "$root"/docs/*.md "$root"/docs/*.png
! $bundles || bundle_libraries "$prefix"
say "installed $prefix/bin/yoke"
