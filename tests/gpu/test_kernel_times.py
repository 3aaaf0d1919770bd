"""These tests run `yoke-gpu-check --kernels` on an emulated GPU, whose clock counts work."""

import re

import pytest

from tests.support.project import ROOT

CHECK = ROOT / "bazel-bin/tests/gpu/check/yoke-gpu-check"
ROW = re.compile(r"^ *([\d.]+) +([\d.]+)% +(\d+) +(\d+) +(\S+)  (\w+)(?: (.*): (.*))?$", re.M)


def time_kernels(project, env):
    """Returns the rows by operator and by kernel, each as a list of tuples of cells."""
    result = project.run("--kernels", "timed.yaml", program=CHECK, env=env)
    assert result.returncode == 0, result.stderr
    _, operators, kernels = result.stdout.split("\n\n")
    return ROW.findall(operators), ROW.findall(kernels)


def test_the_time_of_a_step_is_divided_among_its_kernels(project, host):
    (project.folder / "x").write_bytes(
        bytes([0, 0, 8, 3, *[0, 0, 0, 8] * 3, *range(256)]) + bytes(256)
    )
    (project.folder / "y").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 8, *[0, 1] * 4]))
    (project.folder / "timed.yaml").write_text(
        "model: {name: cnn, channels: [8, 8], hidden: [16]}\n"
        "data: {format: idx, train: {x: x, y: y}}\n"
        "batch: 8\nslice: 8\nsteps: 1\nprecision: bf16\n"
    )
    operators, guessed = time_kernels(project, host.env("90"))
    _, timed = time_kernels(project, host.env("90") | {"YOKE_TUNING_TIME": "10m"})

    for rows in (operators, guessed, timed):
        shares = [float(row[1]) for row in rows]
        assert shares == sorted(shares, reverse=True)
        assert sum(shares) == pytest.approx(100, abs=0.05 * len(rows))
    launches = {row[5]: int(row[2]) for row in operators}
    assert [launches[f"conv{part}"] for part in ("", "_backward_data", "_backward_weight")] == [
        2,
        1,
        2,
    ]
    assert sum(int(row[2]) for row in guessed) == sum(launches.values())

    def second_convolution(rows):
        (row,) = (row for row in rows if row[5] == "conv" and row[6].startswith("8x8x4x4 8x8x3x3"))
        return float(row[4]), row[7]

    # The emulated engines take 1 and 0.5 ns for a multiplication and an addition.
    assert second_convolution(guessed) == (0.002, "cuDNN engine 2 (guess 3)")
    assert second_convolution(timed) == (0.004, "cuDNN engine 7 (guess 6)")


def test_a_job_without_kernels_is_refused(project, host):
    (project.folder / "timed.yaml").write_text("model: external\ndata: {format: external}\n")
    for job, words in [("timed.yaml", "Yoke's own models"), ("absent.yaml", "absent.yaml")]:
        result = project.run("--kernels", job, program=CHECK, env=host.env("90"))
        assert result.returncode == 2
        assert words in result.stderr
