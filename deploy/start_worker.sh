#!/usr/bin/env bash
# Starts a worker in the foreground: Yoke's own, or a script of yours.
set -euo pipefail
# shellcheck source=deploy/find_yoke.sh
source "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/find_yoke.sh"

usage() {
    echo "Usage: start_worker.sh HOST[:PORT] [data.KEY=VALUE...] [FLAG...]"
    echo "       start_worker.sh HOST[:PORT] -- COMMAND...    such as python train.py"
    echo "HOST is the lead's, and the port is YOKE_PORT, or 7700. The flags are those of"
    echo "\`yoke worker\`. A command takes YOKE_KEY_FILE, YOKE_DEVICE and YOKE_NAME instead."
}

case $#:${1:-}:${2:-} in
*:--help:* | *:-h:*) usage; exit 0 ;;
0:* | 2:*:--) usage >&2; exit 2 ;;
esac
[[ $1 != -* ]] || { usage >&2; exit 2; }

address=$(with_port "$1")
[[ ${2:-} != -- ]] || YOKE_JOIN=$address exec "${@:3}"
exec_yoke worker --join "$address" "${@:2}"
