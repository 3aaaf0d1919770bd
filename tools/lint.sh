#!/usr/bin/env bash
# Runs the formatters' checks and the linters on all code, and the type checker on Python source.
set -euo pipefail
# shellcheck source=deploy/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/../deploy/common.sh"
cd "$root"

need_build_packages clang-format-14 clang-tidy-14 git libcmocka-dev shellcheck
# shellcheck source=tests/python.sh
source tests/python.sh
need_modules numpy safetensors ruff==0.16.9 mypy==1.20.0

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

say clang-format
files '*.c' '*.h' | xargs -0 clang-format-14 --dry-run --Werror

say shellcheck
files '*.sh' .ci/run | xargs -0 shellcheck

say ruff
"$python" -m ruff check .
"$python" -m ruff format --check .

say mypy
"$python" -m mypy

say clang-tidy
run_bazel build //proto:generate_messages //worker/client:public_header
files '*.c' | xargs -0 -P "$(nproc)" -I '{}' clang-tidy-14 --quiet '{}' -- -std=c11 -D_GNU_SOURCE \
    -fno-caret-diagnostics -DYK_ISA=avx2 -mavx2 -mfma -I. -isystem bazel-bin -Ibazel-bin/worker/client
