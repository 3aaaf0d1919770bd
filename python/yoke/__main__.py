"""The `yoke` command, which is the C program."""

import os
import signal
import sys

from yoke import native
from yoke.errors import Error


def main() -> None:
    try:
        program = native.find(native.PROGRAM)
    except Error as error:
        sys.exit(f"yoke: error: {error}")
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(program, ["yoke", *sys.argv[1:]])


if __name__ == "__main__":
    main()
