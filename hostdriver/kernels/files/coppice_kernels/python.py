"""ipykernel, with the results that E2B's SDKs expect. No library is imported before a cell imports it."""

import sys
from collections.abc import Callable
from typing import Any

from ipykernel.ipkernel import IPythonKernel
from IPython.core.pylabtools import print_figure

from .plain import MAX_VALUES, Json, NotData, TooLarge, require_room, to_json

DATA = "application/vnd.coppice.data+json"
CHART = "application/vnd.coppice.chart+json"


class PythonKernel(IPythonKernel):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # IPython's own would end the kernel, and only some cells later.
        self.shell.push({"exit": sys.exit, "quit": sys.exit}, interactive=False)
        display = self.shell.display_formatter
        for collection in (dict, list):
            display.formatters["application/json"].for_type(collection, collection_json)
        # The second name is that of pandas 3.
        for module in ("pandas.core.frame", "pandas"):
            display.mimebundle_formatter.for_type_by_name(module, "DataFrame", frame_bundle)
        display.mimebundle_formatter.for_type_by_name("matplotlib.figure", "Figure", figure_bundle)
        # pyplot would see to this, but a Figure can be made without it.
        display.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", print_figure)


def collection_json(collection: Any) -> Any:
    if hasattr(collection, "_repr_json_"):
        return collection._repr_json_()
    return unless_too_large("json", lambda: to_json(collection))


def frame_bundle(frame: Any) -> dict[str, Json]:
    def columns() -> Json:
        require_room(frame.size)
        return to_json({str(name): column.tolist() for name, column in frame.items()}, other=str)

    data = unless_too_large("data", columns)
    return {} if data is None else {DATA: data}


def figure_bundle(figure: Any) -> dict[str, Json]:
    from .charts import describe_figure

    try:
        chart = unless_too_large("chart", lambda: to_json(describe_figure(figure), other=str))
    except Exception as error:  # noqa: BLE001  # IPython would fail the cell, though its picture is sound.
        print(f"This result has no chart, since the figure could not be read: {error!r}", file=sys.stderr)
        return {}
    return {} if chart is None else {CHART: chart}


def unless_too_large(field: str, convert: Callable[[], Json]) -> Json:
    try:
        return convert()
    except TooLarge:
        print(f"This result has no {field}, since it holds over {MAX_VALUES:,} values: write it to a file.", file=sys.stderr)
    except (NotData, RecursionError):
        pass
    return None
