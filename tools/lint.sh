#!/usr/bin/env bash
# Runs the formatters' checks and the linters on all code, and the type checker on Python source.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/common.sh"
cd "$root"

need_build_packages clang-format-14 clang-tidy-14 git libcmocka-dev shellcheck
# shellcheck source=tests/python.sh
source tests/python.sh
need_model_libraries
need_modules hatchling numpy safetensors ruff==0.16.9 mypy==1.20.0
# shellcheck source=tests/suites.sh
source tests/suites.sh

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

say clang-format
files '*.c' '*.h' '*.cc' '*.cu' '*.cuh' | xargs -0 clang-format-14 --dry-run --Werror

say shellcheck
files '*.sh' .ci/run | xargs -0 shellcheck

say ruff
"$python" -m ruff check .
"$python" -m ruff format --check .

say mypy
"$python" -m mypy

say clang-tidy
run_bazel build //proto:generate_messages //server/report:generate_event_messages //worker/client:public_header
tidy() { xargs -0 -P "$(nproc)" -I '{}' clang-tidy-14 --quiet '{}' -- -fno-caret-diagnostics -I. "$@"; }
c_flags=(-std=c11 -D_GNU_SOURCE -DYK_ISA=avx2 -mavx2 -mfma -isystem bazel-bin -Ibazel-bin/worker/client)
files '*.c' ':!kernels/cuda' ':!tests/gpu/planning_test.c' | tidy "${c_flags[@]}"

# clang 14 cannot parse CUDA 12 or 13, so kernels are checked as C++, as the fake CUDA builds them.
headers=$(find "$(run_bazel info output_base)"/external/*cuda -maxdepth 2 -name nccl.h | sort | tail -n 1)
if [[ -z $headers ]]; then
    skip_or_die cuda "clang-tidy has no toolkit with which to check the CUDA code"
    exit
fi
cuda_flags=(-isystem "${headers%/*}" -Wno-deprecated-declarations)
files 'kernels/cuda/*.c' tests/gpu/planning_test.c | tidy "${c_flags[@]}" "${cuda_flags[@]}"
files '*.cc' | tidy -std=gnu++17 "${cuda_flags[@]}"
files '*.cu' | tidy -xc++ -std=gnu++17 "${cuda_flags[@]}" -include tests/gpu/fake_cuda/device_code.h
