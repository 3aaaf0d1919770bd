"""Turns PyTorch's and NumPy's values into Python's own, so that they can be written as JSON."""

from typing import Any


def plain(value: Any) -> Any:
    """A tensor, an array or a tuple becomes a list, and a scalar becomes a number."""
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value
