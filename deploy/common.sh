# shellcheck shell=bash
# Sourced by the scripts that build: finds the checkout, installs what is missing, and runs Bazel.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# shellcheck disable=SC2034 # Used by the scripts that source this file.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/yoke

say() { printf '%s: %s\n' "${0##*/}" "$*" >&2; }
die() { say "$@"; exit 1; }

# shellcheck source=deploy/packages.sh
source "$root/deploy/packages.sh"
# shellcheck source=deploy/toolchain.sh
source "$root/deploy/toolchain.sh"

build_products() {
    run_bazel build //cli:yoke //tests/gpu/check:yoke-gpu-check //worker/client:libyoke.so \
        //worker/client:public_header //tools:isolate_runtime
}
