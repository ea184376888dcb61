"""Reads positions along a matplotlib axis as the numbers, times or names that were plotted."""

import math
import re
from collections.abc import Iterable
from typing import Any

from matplotlib import dates
from matplotlib.category import UnitData

UNIT = re.compile(r"\s\(([^()]*)\)|\[([^\[\]]*)\]")


class Axis:
    def __init__(self, axis: Any) -> None:
        self.axis = axis
        self.ticks = [float(tick) for tick in axis.get_majorticklocs()]
        self.tick_labels: list[str] = axis.get_major_formatter().format_ticks(self.ticks)
        # pandas counts a regular series of times in periods, and notes their length on the axes.
        self.period = getattr(axis.axes, "freq", None) if axis is axis.axes.xaxis else None
        self.scale: str = axis.get_scale()
        if isinstance(axis.get_units(), UnitData):
            self.scale = "categorical"
        elif type(axis.get_major_formatter()).__name__ == "TimeSeries_TimedeltaFormatter":
            self.period = None
        elif self.period or isinstance(axis.get_major_locator(), dates.DateLocator) or converts_dates(axis):
            self.scale = "datetime"

    def values(self, positions: Iterable[float]) -> list[Any]:
        if self.scale == "categorical":
            names = self.axis.get_units()._mapping
            by_position = {position: name for name, position in names.items()}
            return [by_position.get(position, position) for position in positions]
        if self.scale == "datetime":
            return [self.time(position) if math.isfinite(position) else None for position in positions]
        return [float(position) for position in positions]

    def time(self, position: float) -> Any:
        if self.period:
            import pandas

            return pandas.Period(ordinal=int(position), freq=self.period).to_timestamp(how="start").tz_localize("UTC")
        return dates.num2date(position)

    def name_at(self, position: float) -> str:
        """Names a bar or a box: by its tick where ticks are names, and otherwise by its position."""
        if self.scale == "datetime":
            return str(self.time(position).isoformat())
        if self.ticks and (self.scale == "categorical" or type(self.axis.get_major_locator()).__name__ == "FixedLocator"):
            nearest = min(range(len(self.ticks)), key=lambda at: abs(self.ticks[at] - position))
            if abs(self.ticks[nearest] - position) <= 0.5:
                return self.tick_labels[nearest]
        return f"{position:.10g}"

    def caption(self, prefix: str) -> dict[str, Any]:
        label = self.axis.get_label_text()
        unit = UNIT.search(label)
        return {f"{prefix}_label": label or None, f"{prefix}_unit": unit and (unit[1] or unit[2])}

    def marks(self, prefix: str) -> dict[str, Any]:
        return {
            f"{prefix}_ticks": self.ticks if self.scale == "categorical" else self.values(self.ticks),
            f"{prefix}_tick_labels": self.tick_labels,
            f"{prefix}_scale": self.scale,
        }


def converts_dates(axis: Any) -> bool:
    # matplotlib 3.10 replaced the attribute.
    converter = axis.get_converter() if hasattr(axis, "get_converter") else axis.converter
    return "Date" in type(converter).__name__
