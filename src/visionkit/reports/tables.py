"""Rows, which are mappings from a column's name to a value, as CSV, Markdown and LaTeX."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from visionkit.media.files import replacing

Rows = Sequence[Mapping[str, Any]]
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "±": r"$\pm$", "\n": " "},
}


class Best(str):
    """A cell that is set in bold."""


def columns_of(rows: Rows) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) < 10 else f"{value:,.1f}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def _inert(value: Any) -> Any:
    """Spreadsheets run a cell that starts with one of these signs, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value


@contextmanager
def writing_csv(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Gives a function that adds a row."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, columns))
        yield lambda row: writer.writerow([_inert(row.get(name)) for name in columns])


def write_csv(path: Path, rows: Rows, columns: Sequence[str] = ()) -> None:
    with writing_csv(path, columns or columns_of(rows)) as write:
        for row in rows:
            write(row)


def markdown(rows: Rows) -> str:
    def escape(value: Any) -> str:
        text = re.sub(r"([\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w))", r"\\\1", cell(value)).replace("\n", " ")
        return f"**{text}**" if isinstance(value, Best) else text

    columns = columns_of(rows)
    lines = [map(escape, columns), ["---"] * len(columns), *([escape(row.get(c)) for c in columns] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(rows: Rows) -> str:
    def escape(value: Any) -> str:
        text = cell(value).translate(str.maketrans(_LATEX))
        return rf"\textbf{{{text}}}" if isinstance(value, Best) else text

    columns = columns_of(rows)
    head, *body = (" & ".join(map(escape, line)) + r" \\" for line in [columns, *(map(r.get, columns) for r in rows)])
    opening = rf"\begin{{tabular}}{{{'l' * len(columns)}}}"
    return "\n".join([opening, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""])
