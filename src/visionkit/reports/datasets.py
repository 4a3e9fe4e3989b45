"""A data set, as it shows itself in a notebook."""

from typing import Any

from visionkit.reports.pages import Section, embed, render

SHOWN = 6


def show_data(index: Any, task: Any) -> str:
    """The tables of a task's `describe`, and a few samples with their labels."""
    problems = f"{len(index.problems.errors)} errors and {len(index.problems.warnings)} warnings in .problems."
    pictures = [(sample.name, embed(task.draw_sample(index, sample), 592)) for sample in index.spread(SHOWN)]
    tables = [Section(table=rows) for rows in task.describe(index)[1].values()]
    return render([Section(notes=[f"{index.root}: {problems}", *index.notes]), *tables, Section(pictures=pictures)])
