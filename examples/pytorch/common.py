"""What the examples share: their command lines, their errors, and reading and writing files."""

import argparse
import json
import sys
from pathlib import Path
from typing import NoReturn


def refuse(cause: str, remedy: str) -> NoReturn:
    """For bad input, before the script has joined a job."""
    sys.stderr.write(f"error: {cause}\n  remedy: {remedy}\n")
    sys.exit(2)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def make_parser(description: str | None, save: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--save", type=Path, default=save, help="the main worker's folder (default: %(default)s)"
    )
    parser.add_argument(
        "--max-samples", type=positive, help="the most in one pass (default: as many as fit)"
    )
    return parser


def make_folder(path: Path) -> None:
    """Called before training, since a failure is dear after it."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        refuse(f"cannot make the folder {path}: {error.strerror}", "name another with --save")


def read_text(path: Path) -> str:
    """Without a byte-order mark, and with its line ends as they are."""
    try:
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        refuse(f"cannot read {path}: {error.strerror}", "give a file that every worker's host has")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        refuse(f"{path}, line {line}: this is not UTF-8 text", "save the file as UTF-8")


def read_lines(path: Path) -> list[str]:
    """Only a line feed ends a line: str.splitlines would also cut at characters within a text."""
    return [line.strip() for line in read_text(path).removesuffix("\n").split("\n")]


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
