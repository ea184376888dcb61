"""Describes a matplotlib figure as the field `chart` of E2B's results."""

from typing import Any

from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.patches import Wedge

from .axis import Axis
from .boxes import find_boxes
from .plain import require_room

Chart = dict[str, Any]


def describe_figure(figure: Any) -> Chart | None:
    plots = [axes for axes in figure.axes if axes.get_visible() and axes.get_label() != "<colorbar>"]
    if not plots:
        return None
    heading = figure._suptitle.get_text() if figure._suptitle else None
    if len(plots) > 1:
        return {"type": "superchart", "title": heading, "elements": [describe_axes(axes) for axes in plots]}
    chart = describe_axes(plots[0])
    return chart | {"title": chart["title"] or heading}


def describe_axes(axes: Any) -> Chart:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right") or None
    # Polar and 3D axes have no x and y in the sense of these charts.
    if axes.name == "rectilinear":
        for reader in (pie, boxes, bars, points):
            if chart := reader(axes):
                return {"title": title} | chart
    return {"type": "unknown", "title": title, "elements": []}


def pie(axes: Any) -> Chart | None:
    slices = [
        {"label": wedge.get_label(), "angle": round(float(abs(wedge.theta2 - wedge.theta1)), 4), "radius": float(wedge.r)}
        for wedge in axes.patches
        if isinstance(wedge, Wedge)
    ]
    return {"type": "pie", "elements": slices} if slices else None


def boxes(axes: Any) -> Chart | None:
    found = find_boxes(axes)
    if not found:
        return None
    names, values = orient(axes, found[0].vertical)
    elements = [{"label": names.name_at(box.position)} | box.figures for box in found]
    return {"type": "box_and_whisker", "elements": elements} | names.caption("x") | values.caption("y")


def bars(axes: Any) -> Chart | None:
    groups = [group for group in axes.containers if isinstance(group, BarContainer) and len(group)]
    if not groups:
        return None
    vertical = groups[0].orientation != "horizontal"
    names, values = orient(axes, vertical)
    elements = [
        {
            "label": names.name_at(bar.get_x() + bar.get_width() / 2 if vertical else bar.get_y() + bar.get_height() / 2),
            # A histogram's label is on its first bar.
            "group": label_of(group, label_of(group[0], f"Group {number}")),
            "value": float(bar.get_height() if vertical else bar.get_width()),
        }
        for number, group in enumerate(groups)
        for bar in group
    ]
    return {"type": "bar", "elements": elements} | names.caption("x") | values.caption("y")


def points(axes: Any) -> Chart | None:
    # axhline and axvline are drawn in the frame's coordinates, and are no data.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData and len(line.get_xydata())]
    clouds = [cloud for cloud in axes.collections if isinstance(cloud, PathCollection) and len(cloud.get_offsets())]
    clouds = [cloud for cloud in clouds if cloud.get_offset_transform() == axes.transData]
    series = [(cloud, cloud.get_offsets().tolist()) for cloud in clouds] + [(line, line.get_xydata()) for line in lines]
    if not series:
        return None
    require_room(sum(2 * len(pairs) for _, pairs in series))
    joined = not clouds and any(line.get_linestyle() != "None" for line in lines)
    x, y = Axis(axes.xaxis), Axis(axes.yaxis)
    elements = []
    for number, (artist, pairs) in enumerate(series):
        # matplotlib masks the points of a cloud that it cannot draw.
        drawn = [pair for pair in pairs if pair[0] is not None and pair[1] is not None]
        xs, ys = x.values(pair[0] for pair in drawn), y.values(pair[1] for pair in drawn)
        label = label_of(artist, f"{'Line' if joined else 'Group'} {number}")
        elements.append({"label": label, "points": list(zip(xs, ys, strict=True))})
    chart = {"type": "line" if joined else "scatter", "elements": elements}
    return chart | x.caption("x") | y.caption("y") | x.marks("x") | y.marks("y")


def orient(axes: Any, vertical: bool) -> tuple[Axis, Axis]:
    """Returns the axis of names and that of values, which a chart calls x and y whichever way it is drawn."""
    x, y = Axis(axes.xaxis), Axis(axes.yaxis)
    return (x, y) if vertical else (y, x)


def label_of(artist: Any, default: str) -> str:
    # matplotlib's own labels start with an underscore.
    label = artist.get_label()
    return default if not label or label.startswith("_") else str(label)
