import os

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.project import Project  # noqa: E402

# The default device is then the CPU on any machine. tests/gpu/ brings its own cards.
os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture
def project(tmp_path):
    """A folder with a small job in it. No process that a test starts there outlives the test."""
    made = Project(tmp_path)
    yield made
    made.kill_all()
