#!/usr/bin/env bash
# Times the quickstart job beside PyTorch. Arguments go to quickstart.py: --rounds 5
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/common.sh"

need_build_packages dataset-fashion-mnist
# shellcheck source=tests/python.sh
source "$root/tests/python.sh"
run_bazel build //cli:yoke
exec "$python" "$root/tests/bench/quickstart.py" "$@"
