"""Failures and warnings, worded as the `yoke` command words them."""

import os
import sys
from enum import IntEnum
from functools import cache


class Status(IntEnum):
    """yk_status."""

    OK = 0
    BAD_INPUT = 1
    NO_MEMORY = 2
    UNSUPPORTED = 3
    SYSTEM = 4
    TIMEOUT = 5
    PROTOCOL = 6
    JOB_FAILED = 7
    INTERRUPTED = 8
    ABORTED = 9
    FINISHED = 10
    WAITING = 11


class Error(RuntimeError):
    """What went wrong, and what to do about it."""

    def __init__(self, cause: str, remedy: str = "", status: Status = Status.BAD_INPUT) -> None:
        super().__init__(cause, remedy, status)
        self.cause, self.remedy, self.status = cause, remedy, status

    def __str__(self) -> str:
        return f"{self.cause}\n  remedy: {self.remedy}" if self.remedy else self.cause


class ClusterError(Error):
    """The job has failed, or will not have this worker. No line of the script is to blame."""


class WithdrawnError(Exception):
    """The task in hand is no longer wanted. It never reaches the script."""


def say(text: str) -> None:
    sys.stderr.write(f"{os.environ.get('YOKE_NAME', 'yoke')}: {text}\n")
    sys.stderr.flush()


@cache
def warn(text: str) -> None:
    """Once for each text."""
    say(f"warning: {text}")
