import os
import signal

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.project import ROOT, Project  # noqa: E402

# The default device is then the CPU on any machine. tests/gpu/ brings its own cards.
os.environ["CUDA_VISIBLE_DEVICES"] = ""
# The scripts that tests start take the package from the checkout.
os.environ["PYTHONPATH"] = os.pathsep.join(
    [str(ROOT / "python"), os.environ.get("PYTHONPATH", "")]
).rstrip(os.pathsep)

# Under nohup or a script's `&` these are ignored, which the programs that tests signal would
# inherit. A handler ignores them just as well, and is not inherited.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@pytest.fixture
def project(tmp_path):
    """A folder with a small job in it. No process that a test starts there outlives the test."""
    made = Project(tmp_path)
    yield made
    made.kill_all()
