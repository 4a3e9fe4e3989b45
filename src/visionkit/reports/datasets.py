"""A data set, as it shows itself in a notebook."""

from typing import Any

from visionkit.reports.pages import Section, embed, render

SHOWN = 6


def show_data(index: Any) -> str:
    """The tables of `Index.describe`, and a few samples with their labels."""
    problems = f"{len(index.problems.errors)} errors and {len(index.problems.warnings)} warnings in .problems."
    pictures = [(sample.name, embed(index.draw(sample), 592)) for sample in index.spread(SHOWN)]
    tables = [Section(table=rows) for rows in index.describe()[1].values()]
    return render([Section(notes=[f"{index.root}: {problems}", *index.notes]), *tables, Section(pictures=pictures)])
