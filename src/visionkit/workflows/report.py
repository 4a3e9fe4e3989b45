"""`visionkit report`: one table, with curves and pictures, for all the runs under a folder."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose, require
from visionkit.data.names import parts, strip_role
from visionkit.errors import VisionkitError
from visionkit.media.files import OUTPUT_MARKER, existing, write_text
from visionkit.reports.pages import Section, chart, write_page
from visionkit.reports.tables import latex, markdown, write_csv
from visionkit.reports.terminal import say, show_table
from visionkit.tasks import get_task
from visionkit.workflows.comparison import Method, group_runs, score_tables
from visionkit.workflows.launch import failure
from visionkit.workflows.results import learning_curves
from visionkit.workflows.runs import Run, create_run, refuse_used

NOTE = (
    "Each figure of ours is the mean ± the sample standard deviation over the seeds, and the best mean is in bold. "
    "Figures marked as published are their authors', on their own data and training; they were not measured here."
)


def report(*overrides: str) -> Run:
    """Compare the outputs of `train`, `evaluate` and `score` under `runs=`, as HTML, Markdown, CSV and LaTeX."""
    config = compose("report", Arguments.parse(overrides))
    refuse_used(config["output"])
    folder = existing(require(config, "runs", "DIR"))
    runs = [Run(marker.parent) for marker in sorted(folder.rglob(OUTPUT_MARKER))]
    runs = [run for run in runs if run.config["command"] in ("train", "evaluate", "score")]
    if not any(run.finished for run in runs):
        raise VisionkitError(f"{folder} holds no finished run of train, evaluate or score.")
    output = create_run(config)
    write_report(runs, output.dir)
    return output


def write_report(runs: Sequence[Run], folder: Path) -> None:
    by_task = defaultdict(list)
    for run in runs:
        if run.finished:
            by_task[run.config["task"]].append(run)
    sections, texts, numbers = [], [], []
    for name, own in by_task.items():
        task, methods = get_task(name), group_runs(own)
        text, plain = score_tables(methods, task)
        texts.append(text)
        numbers += plain
        sections += [Section(f"Scores: {name}", [NOTE], text), *_set_sections(methods)]
        if charts := _learning_charts(methods, ("loss", *task.table_metrics[:2])):
            sections.append(Section("Learning, with one line per seed", charts=charts))
    if unfinished := [{"run": run.dir.name, "last error": failure(run)} for run in runs if not run.finished]:
        sections.insert(1, Section("Runs that have not finished, and are left out", table=unfinished))
    write_csv(folder / "table.csv", numbers)
    write_text(folder / "table.md", "\n".join([*map(markdown, texts), NOTE, ""]))
    write_text(folder / "table.tex", "\n".join([f"% {NOTE.replace('±', '+-')}", *map(latex, texts)]))
    write_page(folder / "report.html", "Comparison of runs", sections)
    for text in texts:
        show_table(text)
    say(f"See {folder / 'report.html'}")


def _set_sections(methods: Sequence[Method]) -> list[Section]:
    """For each test set: every method's curves, and its first run's predictions for the same few images."""
    curves: dict[str, dict[tuple[str, str, str], dict[str, list[Any]]]] = defaultdict(dict)
    grids: dict[str, dict[str, dict[str, str]]] = defaultdict(dict)
    for method in methods:
        for run in method.runs:
            for subset, details in json.loads((run.dir / "details.json").read_bytes()).items():
                for title, curve in details["curves"].items():
                    lines = curves[subset].setdefault((title, curve["x_label"], curve["y_label"]), {})
                    lines.setdefault(method.label, []).append((curve["x"], curve["y"]))
                for name, panels in details["examples"].items():
                    if prediction := panels.pop("prediction", None):
                        grids[subset].setdefault(strip_role(parts(name)[1])[0], panels).setdefault(
                            method.label, prediction
                        )
    return [
        Section(
            f"Curves and predictions{f': {subset}' if subset else ''}",
            charts=[chart(*labels, lines) for labels, lines in own.items()],
            grid=grids[subset],
        )
        for subset, own in curves.items()
    ]


def _learning_charts(methods: Sequence[Method], keys: tuple[str, ...]) -> list[str]:
    lines: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for method in methods:
        for run in method.runs:
            for key, line in learning_curves(run, keys).items():
                lines[key][method.label].append(line)
    return [chart(key, "step", "", own) for key, own in lines.items()]
