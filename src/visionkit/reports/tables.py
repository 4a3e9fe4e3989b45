"""Rows, which are mappings from a column's name to a value, as CSV, Markdown and LaTeX."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from visionkit.media.files import replacing

Rows = Sequence[Mapping[Any, Any]]
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi psi "
    "omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"
)
_SYMBOLS = {
    **dict(zip("αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ", _GREEK.split(), strict=True)),
    **{"±": "pm", "↑": "uparrow", "↓": "downarrow", "≤": "leq", "≥": "geq", "≈": "approx"},
}
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "\n": " ", "\r": " "},
    **{sign: f"$\\{name}$" for sign, name in _SYMBOLS.items()},
}


class Best(str):
    """A cell that is set in bold."""


class Second(str):
    """A cell that is underlined, or in italics where that cannot be done."""


class Column(NamedTuple):
    """A column's name under a heading that it shares with its neighbours."""

    heading: str
    name: str

    def __str__(self) -> str:
        return f"{self.heading} {self.name}"


def columns_of(rows: Rows) -> list[Any]:
    return list(dict.fromkeys(column for row in rows for column in row))


def headings_of(columns: Sequence[Any]) -> list[tuple[str, int]]:
    """The upper row of a table's head: each heading and how many columns it spans. Most tables have none."""
    headings = [column.heading if isinstance(column, Column) else "" for column in columns]
    return [(heading, len(list(own))) for heading, own in groupby(headings)] if any(headings) else []


def name_of(column: Any) -> str:
    return column.name if isinstance(column, Column) else column


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) < 10 else f"{value:,.1f}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def _inert(value: Any) -> Any:
    """Spreadsheets run a cell that starts with one of these signs, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value


@contextmanager
def writing_csv(path: Path, columns: Sequence[Any]) -> Iterator[Callable[[Mapping[Any, Any]], None]]:
    """Gives a function that adds a row."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_inert(str(column)) for column in columns)
        yield lambda row: writer.writerow([_inert(row.get(name)) for name in columns])


def write_csv(path: Path, rows: Rows, columns: Sequence[Any] = ()) -> None:
    with writing_csv(path, columns or columns_of(rows)) as write:
        for row in rows:
            write(row)


def markdown(rows: Rows) -> str:
    def escape(value: Any) -> str:
        text = re.sub(r"([\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w))", r"\\\1", cell(value)).replace("\n", " ")
        if isinstance(value, Best):
            return f"**{text}**"
        return f"*{text}*" if isinstance(value, Second) else text

    columns = columns_of(rows)
    lines = [map(escape, columns), ["---"] * len(columns), *([escape(row.get(c)) for c in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(rows: Rows) -> str:
    """A tabular that needs no package."""

    def escape(value: Any) -> str:
        text = cell(value).translate(str.maketrans(_LATEX))
        if isinstance(value, Best):
            return rf"\textbf{{{text}}}"
        return rf"\underline{{{text}}}" if isinstance(value, Second) else text

    columns = columns_of(rows)
    lines = [map(escape, map(name_of, columns)), *([escape(row.get(column)) for column in columns] for row in rows)]
    head, *body = (" & ".join(line) + r" \\" for line in lines)
    layout, upper = "l" * len(columns), []
    if headings := headings_of(columns):
        layout = "|".join(("c" if heading else "l") * span for heading, span in headings)
        spans = [
            rf"\multicolumn{{{span}}}{{c{'|' if at < len(headings) else ''}}}{{{escape(heading)}}}"
            for at, (heading, span) in enumerate(headings, 1)
        ]
        upper = [" & ".join(spans) + r" \\"]
    opening = rf"\begin{{tabular}}{{{layout}}}"
    return "\n".join([opening, r"\hline", *upper, head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])
