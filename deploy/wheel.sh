#!/usr/bin/env bash
# The compiled half of a wheel, for wheel_hook.py. With NEW_DIR, it bundles Yoke there. Without, it
# only builds, since an editable install takes the programs from bazel-bin.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

export YOKE_NO_SUDO=1
[[ -w $root || -e $root/bazel-bin ]] || die "cannot write to $root; build in a copy that is yours"

if (($# == 0)); then
    need_build_packages
    trap stop_bazel EXIT
    build_products
    exit
fi

need_build_packages binutils patchelf
# Bazel keeps its outputs outside the sources, so they would outlast a copy that pip deletes. Only a
# checkout that already has some keeps them. After an interrupt, there may be no reader to print to.
if [[ -e $root/bazel-bin ]]; then
    trap 'stop_bazel &>/dev/null' EXIT
else
    trap 'run_bazel clean --expunge &>/dev/null || stop_bazel &>/dev/null' EXIT
fi
"$root/deploy/bundle.sh" "$1"
