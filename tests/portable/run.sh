#!/usr/bin/env bash
# Tests the portable wheel and archive on glibc 2.28, and the README's commands in an account that
# has no root, no apt and no compiler. Arguments go to pytest: -k release
# It needs root, and takes too long for tests/run.sh. YOKE_RELEASE names a folder that
# deploy/release.sh has filled already, and YOKE_SHORT_QUICKSTART=1 shortens the training.
set -euo pipefail
export YOKE_TOOLCHAIN=conda
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../deploy/common.sh"
((EUID == 0)) || die "these tests mount folders and change users; run them as root"

need_build_packages git util-linux
# shellcheck source=deploy/fashion_mnist.sh
source "$root/deploy/fashion_mnist.sh"
# shellcheck source=tests/python.sh
source "$root/tests/python.sh"
need_modules numpy pytest safetensors

# RHEL 8's C++ runtime, and PyPI's build of the oldest PyTorch that Yoke supports. conda-forge's
# build needs a newer runtime.
torch=2.5.1
export YOKE_OLD_RUNTIME=$cache/old-runtime YOKE_OLD_PYTHON=$cache/python-torch-$torch
install_pytorch() {
    PYTHONPATH='' "$YOKE_OLD_PYTHON/bin/python" -m pip install -q --no-compile "torch==$torch" numpy >&2
}
need_environment "$YOKE_OLD_RUNTIME" true libgcc-ng=8 libstdcxx-ng=8
need_environment "$YOKE_OLD_PYTHON" install_pytorch pip python=3.11

YOKE_CONDA=$(find_conda)
export YOKE_CONDA YOKE_SYSROOT=$conda_toolchain/x86_64-conda-linux-gnu/sysroot
[[ -z ${YOKE_RELEASE:-} ]] || YOKE_RELEASE=$(realpath -- "$YOKE_RELEASE")
cd "$root"
exec "$python" -m pytest tests/portable/check_{release,source}.py "$@"
