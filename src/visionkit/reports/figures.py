"""Line charts and grids of pictures: for a page, and as files for print."""

import base64
import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from visionkit.media.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Line = tuple[Sequence[float], Sequence[float]]
Lines = Mapping[str, Sequence[Line]]
PANEL = 1.3  # inches: the width of a picture in a grid
MOST_PIXELS = 60_000_000  # of a grid's PNG. Its PDF holds every picture at full size


def chart(title: str, x_label: str, y_label: str, lines: Lines, names: Sequence[str] = ()) -> str:
    """A line chart as base64 PNG. The lines under one name, such as its seeds, share a style.

    Charts that are given the same `names` draw each of them alike, whichever of them they hold.
    """
    file = io.BytesIO()
    _save(_line_figure(title, x_label, y_label, lines, names, (4.8, 3.6)), file, "png", 130)
    return base64.b64encode(file.getvalue()).decode()


def write_chart(stem: Path, title: str, x_label: str, y_label: str, lines: Lines, names: Sequence[str] = ()) -> None:
    """A line chart as wide as a paper's column, in PDF and SVG."""
    figure = _line_figure(title, x_label, y_label, lines, names, (3.6, 3.1))
    _write(figure, stem, {"pdf": 300, "svg": 300})


def write_grid(stem: Path, rows: Sequence[Mapping[str, np.ndarray]]) -> None:
    """RGB pictures in rows, under their columns' names, in PDF and PNG. A row's pictures have one shape."""
    from matplotlib.figure import Figure  # slow to import, and few commands draw

    columns = list(dict.fromkeys(name for row in rows for name in row))
    shapes = [next(iter(row.values())).shape for row in rows]
    heights, gap = [PANEL * shape[0] / shape[1] for shape in shapes], 0.03
    titles = [textwrap.fill(name, 17) for name in columns]
    head = 0.06 + 0.17 * max(title.count("\n") + 1 for title in titles)
    width, height = len(columns) * (PANEL + gap) + gap, sum(heights) + len(rows) * gap + head
    figure, top = Figure((width, height)), height - head
    for at, title in enumerate(titles):
        middle = (at * (PANEL + gap) + gap + PANEL / 2) / width
        figure.text(middle, (top + 0.04) / height, title, ha="center", va="bottom", size=10, parse_math=False)
    for row, own in zip(rows, heights, strict=True):
        for name, picture in row.items():
            left = columns.index(name) * (PANEL + gap) + gap
            axes = figure.add_axes((left / width, (top - own) / height, PANEL / width, own / height))
            axes.imshow(picture, interpolation="none", aspect="auto")
            axes.set_axis_off()
        top -= own + gap
    dpi = min(max(*(shape[1] / PANEL for shape in shapes), 200), (MOST_PIXELS / width / height) ** 0.5)
    _write(figure, stem, {"pdf": dpi, "png": dpi})


def _line_figure(
    title: str, x_label: str, y_label: str, lines: Lines, names: Sequence[str], inches: tuple[float, float]
) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(inches, layout="constrained")
    axes = figure.subplots()
    handles = []
    for name, own in lines.items():
        position = [*names, *lines].index(name)
        style: dict[str, Any] = {  # the dashes keep the lines apart in grey print
            "color": f"C{position % 10}",
            "linestyle": ("-", "--", "-.", ":")[position % 4],
            "linewidth": 1.3,
        }
        drawn = [axes.plot(x, y, marker="o" if len(x) < 4 else "", **style) for x, y in own]
        handles.append(drawn[0][0])
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, parse_math=False, fontsize=10)
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.3)
    if any(lines):
        legend = axes.legend(handles, [textwrap.fill(name, 50) for name in lines], fontsize=7)
        legend.set_in_layout(False)
        for text in legend.get_texts():
            text.set_parse_math(False)
    return figure


def _write(figure: "Figure", stem: Path, dpis: Mapping[str, float]) -> None:
    for kind, dpi in dpis.items():
        with replacing(stem.with_name(f"{stem.name}.{kind}"), sync=False) as scratch:
            _save(figure, scratch, kind, dpi)


def _save(figure: "Figure", file: Any, kind: str, dpi: float) -> None:
    from matplotlib import rc_context

    # Publishers refuse the Type 3 fonts of the default. The warnings are about letters that the font lacks.
    with rc_context({"pdf.fonttype": 42}), warnings.catch_warnings(action="ignore"):
        figure.savefig(file, format=kind, dpi=dpi)
