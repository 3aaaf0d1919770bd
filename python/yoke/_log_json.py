"""Encodes the values of `job.log()` as JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

from yoke._plain_values import plain
from yoke.errors import Error

RESERVED_FIELDS = ("event", "step", "time", "worker")


def encode(values: Mapping[str, Any]) -> str:
    for name in RESERVED_FIELDS:
        if name in values:
            raise Error(f"every line of the log already has {name!r}", "leave it out, or rename it")
    return json.dumps(_encodable(values), ensure_ascii=False).encode(errors="replace").decode()


def _encodable(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, Mapping):
        return {str(key): _encodable(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_encodable(part) for part in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, int):
        return value if abs(value) < 1 << 63 else float(value)
    return None if value is None else str(value).replace("\0", "\ufffd")
