"""Self-contained HTML pages, made of sections."""

import base64
import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from visionkit.media.files import write_text
from visionkit.media.images import encode
from visionkit.media.pixels import shrink
from visionkit.reports.tables import Best, Rows, cell, columns_of

Line = tuple[Sequence[float], Sequence[float]]


@dataclass
class Section:
    """A heading and any of: sentences, a table, charts, captioned pictures, a grid of pictures, and plain text.

    Pictures are the strings that `embed` makes. `grid` maps each row's name to its pictures by column.
    `sheet` is one wide picture.
    """

    title: str = ""
    notes: Sequence[str] = ()
    table: Rows = ()
    charts: Sequence[str] = ()
    pictures: Sequence[tuple[str, str]] = ()
    grid: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    text: str = ""
    sheet: str = ""


def embed(pixels: np.ndarray, side: int = 256) -> str:
    """A picture as base64 JPEG."""
    return base64.b64encode(encode(shrink(pixels, side), ".jpg")).decode()


def chart(title: str, x_label: str, y_label: str, lines: Mapping[str, Sequence[Line]]) -> str:
    """A line chart as base64 PNG. The lines under one name, such as its seeds, share a colour."""
    from matplotlib.figure import Figure  # slow to import, and few commands draw charts

    figure = Figure((4.8, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    handles = []
    for position, own in enumerate(lines.values()):
        style: dict[str, Any] = {
            "color": f"C{position % 10}",
            "linestyle": ("-", "--", ":")[position // 10 % 3],
            "linewidth": 1.3,
        }
        drawn = [axes.plot(x, y, marker="o" if len(x) < 4 else "", **style) for x, y in own]
        handles.append(drawn[0][0])
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    if len(lines) > 1:
        for text in axes.legend(handles, list(lines), fontsize=7).get_texts():
            text.set_parse_math(False)
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about letters that the font lacks
        figure.savefig(file, format="png")
    return base64.b64encode(file.getvalue()).decode()


def render(sections: Sequence[Section], template: str = "sections.html", **values: Any) -> str:
    """HTML for a part of a page, such as a notebook's cell."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("visionkit.reports", ""), autoescape=True)
    environment.filters.update(cell=cell, columns=columns_of)
    environment.tests["best"] = lambda value: isinstance(value, Best)
    return environment.get_template(template).render(sections=sections, **values)


def write_page(path: Path, title: str, sections: Sequence[Section]) -> None:
    write_text(path, render(sections, "page.html", title=title))
