# shellcheck shell=bash
# Sourced after deploy/common.sh. Three suites of tests need something from the machine:
#
#   cuda        a CUDA toolkit, against which the fake CUDA is built
#   namespaces  root, with the right to create network, mount, IPC and PID namespaces
#   launch      the same, and the ssh and Slurm daemons that tests/run.sh installs with apt-get
#
# A suite that cannot run is skipped, unless YOKE_REQUIRED_SUITES names it: then it fails.
# tests/support/required_suites.py applies the same rule to the Python tests.

is_required() { [[ " ${YOKE_REQUIRED_SUITES:-} " == *" $1 "* ]]; }

# skip_or_die SUITE REASON
skip_or_die() {
    if is_required "$1"; then
        die "the $1 suite is required on this machine (YOKE_REQUIRED_SUITES), but $2"
    fi
    say "skipped: $2"
}

# Prints why this machine is not expected to run a suite, or nothing if it is. The checks are
# deliberately not the tests' own skip conditions, so that a broken skip condition fails CI.
exemption_from() {
    case $1 in
    cuda)
        if [[ -v YOKE_CUDA_TOOLKITS ]]; then
            echo "YOKE_CUDA_TOOLKITS limits the toolkits that the build may use"
        elif ! find_conda >/dev/null; then
            echo "there is no micromamba, mamba or conda with which to fetch a toolkit"
        fi
        ;;
    namespaces | launch)
        if ((EUID != 0)); then
            echo "this account is not root"
        elif ! unshare --net --ipc --pid --fork --mount-proc ip link set lo up 2>/dev/null; then
            echo "root cannot create namespaces here"
        elif [[ $1 == launch ]] && ! command -v apt-get >/dev/null; then
            echo "there is no apt-get with which to install sshd and Slurm"
        fi
        ;;
    esac
}

# Exports YOKE_REQUIRED_SUITES, as every suite that this machine should be able to run. A value that
# the caller has set, even an empty one, is kept.
choose_required_suites() {
    local suite exemption required=()
    if [[ ! -v YOKE_REQUIRED_SUITES ]]; then
        need_packages iproute2 util-linux
        for suite in cuda namespaces launch; do
            exemption=$(exemption_from "$suite")
            if [[ -z $exemption ]]; then
                required+=("$suite")
            else
                say "the $suite suite may be skipped, because $exemption"
            fi
        done
        export YOKE_REQUIRED_SUITES=${required[*]}
    fi
    say "suites that must run: ${YOKE_REQUIRED_SUITES:-none}"
}
