"""What the commands print."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table

from visionkit.reports.tables import cell, columns_of

console = Console(markup=False, highlight=False, emoji=False)


def say(*lines: object) -> None:
    for line in lines:
        console.print(str(line), soft_wrap=True)


def say_some(lines: Iterable[object], limit: int, where: str) -> None:
    lines = list(lines)
    say(*lines[:limit])
    if len(lines) > limit:
        say(f"… and {len(lines) - limit} more, listed {where}.")


def show_table(rows: Sequence[Mapping[Any, Any]]) -> None:
    columns = columns_of(rows)
    table = Table(box=None, pad_edge=False)
    for position, column in enumerate(columns):
        table.add_column(str(column), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell(row.get(column)) for column in columns))
    console.print(table)
