"""These tests check that each fault that fake_cuda/BUILD plants in the backend fails a C test."""

import os
import subprocess

import pytest

from tests.gpu.conftest import FAKE_CUDA_LIBRARY
from tests.support.project import DEADLINE_S, ROOT


@pytest.mark.parametrize(
    ("mutant", "test", "words"),
    [
        ("no_stream_wait", "engine_test", "one_gpu_in_any_order_of_its_streams"),
        ("no_card_for_nccl", "multi_gpu_test", "would be using card 0"),
        ("no_cublas_workspace", "replay_test", "cuBLAS allocates one for each graph"),
        ("no_unregister", "lent_memory_test", "fake CUDA: cudaHostRegister"),
        ("no_known_numbers", "lent_memory_test", "gpus_that_fail_the_test_on_known_numbers"),
        ("no_barrier", "conformance_test", "column_sum/scaled in fp32"),
        ("no_barrier_between_folds", "conformance_test", "column_sum/scaled in fp32"),
        ("no_weight_transpose", "conformance_test", "conv/colour in fp32"),
        ("no_matrix_transpose", "conformance_test", "fake CUDA: check: a matrix"),
        ("tf32_in_fp32", "conformance_test", "conv/grey in fp32"),
    ],
)
def test_the_fault_is_caught(host, tmp_path, mutant, test, words):
    library = FAKE_CUDA_LIBRARY.with_name(f"lib{mutant}.so")
    assert library.exists()
    env = {
        "FAKE_CUDA_LIBRARY": str(library),
        "TEST_TMPDIR": str(tmp_path),
        "CMOCKA_TEST_ABORT": "1",
    }
    result = subprocess.run(
        [ROOT / "bazel-bin/tests/gpu" / test],
        cwd=tmp_path,
        env=os.environ | env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=DEADLINE_S,
    )
    assert result.returncode != 0
    assert words in "\n".join(result.stdout.splitlines()[-6:]), result.stdout
