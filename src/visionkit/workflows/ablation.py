"""What an input, such as depth, adds to a trained model's scores."""

from collections.abc import Mapping
from typing import Any

from visionkit.reports.pages import Section
from visionkit.runtime.scorer import Scores
from visionkit.task import Task


def ablation_section(
    name: str, task: Task[Any, Any], whole: Mapping[str, Scores], without: Mapping[str, Scores]
) -> Section:
    """`whole` and `without` hold each set's scores with and without the input `name`."""
    rows, sentences = [], []
    for title, scores in whole.items():
        given, lacking = scores.metrics, without[title].metrics
        for case, metrics in ((f"with {name}", given), (f"without {name}", lacking)):
            row = {"input": case, **{key: metrics[key] for key in task.table_metrics}}
            rows.append({"set": title, **row} if title else row)
        high, low = given[task.monitor], lacking[task.monitor]
        where = f" on {title}" if title else ""
        added = f"{name.capitalize()} added {high - low:+.3f} to {task.monitor}{where}"
        sentences.append(f"{added}: {high:.3f} with it, {low:.3f} without.")
    caution = f"Both are this one model's scores. A model that is trained without {name} may do better without it."
    return Section(f"What {name} added", [" ".join(sentences), caution], rows)
