import pytest

from tests.support.project import Project


@pytest.fixture
def project(tmp_path):
    """A folder with a small job in it. No process that a test starts there outlives the test."""
    made = Project(tmp_path)
    yield made
    made.kill_all()
