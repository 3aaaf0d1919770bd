"""The README's commands, without root, apt or a compiler. run.sh runs these tests.

They build the checkout's last commit, and not its uncommitted changes.
"""

import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.portable import machines
from tests.portable.machines import BareAccount, give_to_user, records
from tests.support.project import ROOT
from yoke import __version__


@pytest.fixture(scope="module")
def account():
    """Not under pytest's own folder, which other users cannot enter."""
    with tempfile.TemporaryDirectory(prefix="yoke-account-") as folder:
        made = BareAccount(Path(folder))
        subprocess.run(
            ["git", "clone", "-q", "--no-local", ROOT, "yoke"], cwd=made.home, check=True
        )
        # This only spares the later tests from compiling the same files again.
        (made.home / ".bazelrc").write_text(f"build --disk_cache={made.home}/compiled\n")
        give_to_user(made.home)
        yield made


def test_the_quickstart_sets_up_and_trains(account):
    said = account.run("yoke/deploy/quickstart.sh", *machines.QUICKSTART_SETTINGS).stderr
    assert "installing from conda-forge" in said
    assert "downloading Fashion-MNIST" in said
    scores = records(account.home / "runs/fashion-mnist", "valid")
    assert scores[-1]["accuracy"] >= machines.QUICKSTART_ACCURACY


def test_pip_installs_from_a_git_url_what_outlives_the_toolchain(account):
    account.run(account.folder / "python/bin/python", "-m", "venv", "venv")
    account.run("venv/bin/pip", "install", f"git+{(account.home / 'yoke').as_uri()}")
    script = "import importlib.metadata as m, yoke; print(m.version('yoke'), yoke.__version__)"
    assert account.run("venv/bin/python", "-c", script).stdout.split() == [__version__] * 2
    moved = (account.home / ".cache").rename(account.home / "moved")
    try:
        assert account.run("venv/bin/yoke", "--version").stdout == f"yoke {__version__}\n"
    finally:
        moved.rename(account.home / ".cache")


def test_the_c_tests_pass_and_the_python_tests_start(account):
    said = account.run("yoke/tests/run.sh", "tests/cli/test_predict.py").stdout
    assert " passed, 0 failed" in said
