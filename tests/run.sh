#!/usr/bin/env bash
# Installs what is missing, builds, and runs every test. Arguments go to pytest: -k oracle
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/common.sh"
cd "$root"

need_build_packages chromium iproute2 libcmocka-dev systemd
# shellcheck source=deploy/fashion_mnist.sh
source deploy/fashion_mnist.sh
# tests/launch/ needs root, and starts sshd and Slurm in namespaces of its own. Installing them would
# also start them on this machine, so a temporary policy-rc.d forbids that.
if ((EUID == 0)); then
    (
        policy=/usr/sbin/policy-rc.d
        if [[ ! -e $policy ]]; then
            trap 'rm -f "$policy"' EXIT
            printf '#!/bin/sh\nexit 101\n' >"$policy"
            chmod +x "$policy"
        fi
        new=()
        [[ -e /usr/sbin/sshd ]] || new+=(ssh)
        for daemon in slurmctld slurmd; do [[ -e /usr/sbin/$daemon ]] || new+=("$daemon"); done
        [[ -e /usr/sbin/munged ]] || new+=(munge)
        need_packages munge openssh-client openssh-server slurm-wlm
        # The new daemons must not start at the next boot either.
        if ((${#new[@]} > 0)) && [[ -d /run/systemd/system ]]; then systemctl -q disable "${new[@]}"; fi
    )
fi
# shellcheck source=tests/python.sh
source tests/python.sh
need_model_libraries
need_modules numpy pytest safetensors tensorboard pytest-xdist==3.8.0
need_triton
# shellcheck source=tests/suites.sh
source tests/suites.sh

run_bazel test --test_summary=terse //...
# Bazel calls a program passed when some of its cases were skipped, so the cases are counted here.
passed=0 skipped=0
targets=$(run_bazel query 'tests(//...)')
for target in $targets; do
    log=bazel-testlogs/$(tr : / <<<"${target#//}")/test.log
    passed=$((passed + $(grep -c '^\[       OK \]' "$log" || true)))
    while read -r name; do
        skipped=$((skipped + 1))
        case $target in
        # These skip the old cards that their toolkit's cuDNN has dropped.
        //tests/gpu:planning*) say "skipped: $name in $target, since its cuDNN lacks that card" ;;
        //tests/gpu:*) skip_or_die cuda "$name in $target found no fake CUDA" ;;
        *) say "skipped: $name in $target" ;;
        esac
    done < <(sed -n 's/^\[  SKIPPED \] \([a-z]\)/\1/p' "$log" | sort -u)
done
echo "C: $passed passed, 0 failed, $skipped skipped"

# Many tests spend their time waiting for a paced worker or a timeout, so two run at once. Pass -n0
# to run one at a time.
"$python" -m pytest -n2 --dist=worksteal "$@"
