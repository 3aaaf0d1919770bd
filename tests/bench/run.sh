#!/usr/bin/env bash
# Runs one benchmark: run.sh [quickstart|loader|cluster|overhead|advice|costs|accuracy|recovery|soak] [ARGUMENT...]
# The default is quickstart. The arguments are the benchmark's own, and --help lists them.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/common.sh"

benchmark=quickstart
if (($# > 0)) && [[ $1 != -* ]]; then
    benchmark=$1
    shift
fi
case $benchmark in
quickstart) package=dataset-fashion-mnist words=(tests.bench.quickstart) ;;
loader) package=libjpeg-dev words=(tests.bench.loader) ;;
cluster) package=iproute2 words=(tests.bench.scenarios) ;;
accuracy) package=dataset-fashion-mnist words=(tests.bench.accuracy) ;;
advice | overhead | costs | recovery | soak) package=iproute2 words=("tests.bench.$benchmark") ;;
*) die "there is no benchmark \"$benchmark\"; choose quickstart, loader, cluster, overhead, advice, costs, accuracy, recovery or soak" ;;
esac

need_build_packages "$package"
# shellcheck source=tests/python.sh
source "$root/tests/python.sh"
[[ $benchmark != loader ]] || need_model_libraries
run_bazel build //cli:yoke //tests/bench:rates //tests/support:samples //worker/client:libyoke.so
cd "$root"
exec "$python" -m "${words[@]}" "$@"
