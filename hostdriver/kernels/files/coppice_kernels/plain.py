"""Turns Python's, numpy's and pandas's values into strict JSON."""

import datetime
import math
import sys
from collections.abc import Callable
from typing import Any, TypeAlias

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"

# A result is copied several times on its way out, within the sandbox's memory.
MAX_VALUES = 1_000_000


class TooLarge(Exception):
    pass


class NotData(Exception):
    pass


def require_room(values: int) -> None:
    if values > MAX_VALUES:
        raise TooLarge


def refuse(_: object) -> Json:
    raise NotData


def to_json(whole: object, other: Callable[[object], Json] = refuse) -> Json:
    """Missing and infinite numbers become null, times ISO 8601, and whatever else JSON lacks goes to other."""
    numpy, pandas = sys.modules.get("numpy"), sys.modules.get("pandas")
    seen = 0

    def convert(value: Any) -> Json:
        nonlocal seen
        if isinstance(value, dict):
            return {str(key): convert(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [convert(item) for item in value]
        if numpy and isinstance(value, numpy.ndarray):
            require_room(seen + value.size)
            return convert(list(value) if value.ndim and value.dtype.kind in "mM" else value.tolist())
        seen += 1
        require_room(seen)
        return scalar(value)

    def scalar(value: Any) -> Json:
        if value is None or isinstance(value, (str, int)):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else None
        if pandas and (value is pandas.NA or value is pandas.NaT):
            return None
        if isinstance(value, (datetime.date, datetime.time)):
            return value.isoformat()
        if numpy and isinstance(value, (numpy.datetime64, numpy.timedelta64)):
            return None if numpy.isnat(value) else str(value)
        if numpy and isinstance(value, numpy.floating):
            return scalar(float(value))
        if numpy and isinstance(value, (numpy.integer, numpy.bool_)):
            return scalar(value.item())
        return other(value)

    return convert(whole)
