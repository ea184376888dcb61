"""Finds box plots. matplotlib keeps none of their figures, so they are read from the lines that it drew."""

from dataclasses import dataclass
from typing import Any

import numpy
from matplotlib import rcParams


@dataclass
class Box:
    vertical: bool
    position: float
    figures: dict[str, Any]


def find_boxes(axes: Any) -> list[Box]:
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    for vertical in (True, False):
        # By position, so that a box that is drawn over another counts once.
        boxes = {box.position: box for at in range(len(lines) - 2) if (box := box_at(lines[at : at + 7], vertical))}
        if boxes:
            return list(boxes.values())
    return []


def box_at(lines: list[Any], vertical: bool) -> Box | None:
    """A box's lines come in the order: two whiskers, two caps or none, the median, a mean or none, outliers or none."""
    # Each row is a position and a value.
    low, high, *rest = (line.get_xydata()[:, :: 1 if vertical else -1] for line in lines)
    if len(low) != 2 or len(high) != 2 or any(line.get_linestyle() == "None" for line in lines[:3]):
        return None
    position = low[0, 0]
    if not low[1, 0] == high[0, 0] == high[1, 0] == position or not low[1, 1] <= low[0, 1] <= high[0, 1] <= high[1, 1]:
        return None

    def crosses(points: Any) -> bool:
        return bool(len(points) == 2 and points[0, 1] == points[1, 1] and points[0, 0] < position < points[1, 0])

    capped = len(rest) > 2 and all(crosses(points) for points in rest[:3])
    median = rest[2 if capped else 0]
    if not crosses(median):
        return None
    outliers: list[float] = []
    after = 5 if capped else 3
    for line, points in zip(lines[after : after + 2], rest[after - 2 :], strict=False):
        if line.get_linestyle() == "None" and numpy.all(points[:, 0] == position) and not is_mean(line):
            outliers = points[:, 1].tolist()
    figures = {
        "min": low[1, 1],
        "first_quartile": low[0, 1],
        "median": median[0, 1],
        "third_quartile": high[0, 1],
        "max": high[1, 1],
        "outliers": outliers,
    }
    return Box(vertical, float(position), figures)


def is_mean(line: Any) -> bool:
    return bool(line.get_marker() == rcParams["boxplot.meanprops.marker"])
