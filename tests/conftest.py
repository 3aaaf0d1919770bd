"""The environment and the fixtures that all of the Python tests share."""

import gc
import os
import signal
import subprocess

import pytest

# Tests run two at a time, each with several processes, so an idle OpenMP thread that spins takes a
# core from one that has work. This must be set before PyTorch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
gc.disable()  # Until pytest_collection_finish.

pytest.register_assert_rewrite("tests.support")

from tests.support.lan import Lan  # noqa: E402
from tests.support.project import DEADLINE_S, ROOT, Project  # noqa: E402
from tests.support.required_suites import (  # noqa: E402, F401 (pytest finds hooks by name)
    pytest_configure,
    pytest_runtest_makereport,
)

# Hiding real GPUs makes the CPU the default device everywhere. tests/gpu/ uses the fake CUDA's.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# The scripts that tests start import the PyTorch package from the checkout.
os.environ["PYTHONPATH"] = os.pathsep.join(
    [str(ROOT / "python"), os.environ.get("PYTHONPATH", "")]
).rstrip(os.pathsep)

# Under nohup or a script's `&` these signals are ignored, and the programs to which tests send them
# would inherit that. A handler that does nothing has the same effect here, and is not inherited.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_collection_finish():
    """The tests' libraries have millions of objects, which the collector need never visit."""
    gc.freeze()
    gc.enable()


@pytest.fixture
def project(tmp_path):
    """A folder with a small job in it. No process that a test starts there outlives the test."""
    made = Project(tmp_path)
    yield made
    made.kill_all()


@pytest.fixture(scope="session")
def network_namespaces():
    """Skips the test unless a Lan, with limits on its links, can be made here."""
    if obstacle := Lan.obstacle("1gbit"):
        pytest.skip(obstacle)


@pytest.fixture(scope="session")
def process_namespaces():
    """Skips the test unless `unshare` can give a process its own mounts, IPC and process ids."""
    command = "unshare --ipc --pid --fork --mount-proc true"
    trial = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=DEADLINE_S)
    if trial.returncode != 0:
        pytest.skip(f"`{command}` needs root: {trial.stderr.strip()}")
