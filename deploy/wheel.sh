#!/usr/bin/env bash
# Builds a wheel's compiled programs, for wheel_hook.py. With NEW_DIR, it bundles Yoke there.
# Otherwise it only builds, since an editable install takes the programs from bazel-bin.
set -euo pipefail
export YOKE_NO_SUDO=1 # common.sh chooses the toolchain by it.
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

[[ -w $root || -e $root/bazel-bin ]] || die "cannot write to $root; build in a copy that is yours"

if (($# == 0)); then
    need_build_packages
    trap stop_bazel EXIT
    build_products
    exit
fi

need_build_packages binutils patchelf
# Bazel keeps its outputs outside the sources, where they would outlast a copy that pip deletes. So
# they are removed, unless the checkout had been built before. The traps print nothing, because
# after an interrupt pip may no longer be reading.
if [[ -e $root/bazel-bin ]]; then
    trap 'stop_bazel &>/dev/null' EXIT
else
    trap 'run_bazel clean --expunge &>/dev/null || stop_bazel &>/dev/null' EXIT
fi
"$root/deploy/install.sh" --bundle --prefix "$1"
