"""Self-contained HTML pages, made of sections."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from visionkit.media.files import write_text
from visionkit.media.images import encode
from visionkit.media.pixels import shrink
from visionkit.reports.figures import Line as Line
from visionkit.reports.figures import chart as chart
from visionkit.reports.tables import Best, Rows, Second, cell, columns_of, headings_of, name_of


class Pictures(dict[str, str]):
    """A table's cell of pictures by name."""


@dataclass
class Section:
    """A heading and any of: sentences, a table, charts, captioned pictures, a grid of pictures, and plain text.

    Pictures are the strings that `embed` makes. `grid` maps each row's name to its pictures by column.
    `sheet` is one wide picture. A `sortable` table can be sorted and filtered in a page. `file` names the CSV
    file in which a scored run also saves the table.
    """

    title: str = ""
    notes: Sequence[str] = ()
    table: Rows = ()
    charts: Sequence[str] = ()
    pictures: Sequence[tuple[str, str]] = ()
    grid: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    text: str = ""
    sheet: str = ""
    sortable: bool = False
    file: str = ""


def embed(pixels: np.ndarray, side: int = 256) -> str:
    """A picture as base64 JPEG."""
    return base64.b64encode(encode(shrink(pixels, side), ".jpg")).decode()


def render(sections: Sequence[Section], template: str = "sections.html", **values: Any) -> str:
    """HTML for a part of a page, such as a notebook's cell."""
    environment = jinja2.Environment(loader=jinja2.PackageLoader("visionkit.reports", ""), autoescape=True)
    environment.filters.update(cell=cell, columns=columns_of, headings=headings_of, name=name_of)
    environment.tests["best"] = lambda value: isinstance(value, Best)
    environment.tests["second"] = lambda value: isinstance(value, Second)
    environment.tests["pictures"] = lambda value: isinstance(value, Pictures)
    return environment.get_template(template).render(sections=sections, **values)


def write_page(path: Path, title: str, sections: Sequence[Section]) -> None:
    script = ""
    if any(section.sortable for section in sections):
        script = (resources.files("visionkit.reports") / "sorting.js").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()  # no other script may run
    write_text(path, render(sections, "page.html", title=title, script=script, digest=digest))
