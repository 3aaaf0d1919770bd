"""Lets a worker know before it joins whether it will be the main one.

The main worker is the one that has been in the job longest. So `yoke train` and `yoke launch` mark
one of the workers with which a job starts as the first, and the others can wait until it has
joined. A worker that is started later has no mark.
"""

import json
import os
import subprocess
import time

from yoke._binding import paths
from yoke._joining import is_run_by_itself

TIMEOUT_S = 120
POLL_S = 0.2
LONGEST_QUERY_S = 4


def is_first() -> bool:
    return is_run_by_itself() or os.environ.get("YOKE_START_ORDER") == "first"


def await_first() -> None:
    """Gives up in the end, since the first worker may have died."""
    if os.environ.get("YOKE_START_ORDER") != "later":
        return
    deadline, query_s = time.monotonic() + TIMEOUT_S, POLL_S
    while time.monotonic() < deadline and not _has_a_worker_joined(query_s):
        query_s = min(query_s + POLL_S, LONGEST_QUERY_S)
        time.sleep(POLL_S)


def _has_a_worker_joined(timeout_s: float) -> bool:
    """A lead does not answer until a worker has brought the job's settings."""
    words = [os.fspath(paths.find(paths.PROGRAM)), "status", os.environ["YOKE_JOIN"], "--json"]
    try:
        done = subprocess.run(words, capture_output=True, timeout=timeout_s, check=True)
    except subprocess.SubprocessError:
        return False
    return bool(json.loads(done.stdout)["workers"])
