"""Yoke's version. The C programs and the wheel take theirs from this file."""

__version__ = "0.2.0"
