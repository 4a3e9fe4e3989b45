"""The files of a scored run: metrics.json, details.json for comparing runs, and report.html."""

import csv
from collections.abc import Mapping
from typing import Any

import yaml

from visionkit.media.files import write_json
from visionkit.reports.pages import Line, Section, chart, embed, write_page
from visionkit.reports.terminal import say, show_table
from visionkit.runtime.scorer import Case, Scores
from visionkit.tasks import get_task
from visionkit.workflows.runs import Run


def write_results(run: Run, split: str, sets: Mapping[str, Scores], notes: list[str], left_out: int = 0) -> None:
    """`sets` holds each test set's scores by name. A lone set has the name ""."""
    config = run.config
    metrics: dict[str, Any] = {"split": split, "images": sum(scores.metrics["images"] for scores in sets.values())}
    if "" in sets:
        metrics |= sets[""].metrics
    else:
        metrics["sets"] = {name: {"split": split, **scores.metrics} for name, scores in sets.items()}
    if left_out:
        metrics["left_out"] = left_out
    table = metrics_table(metrics)

    details = {
        name: {
            "curves": {title: curve._asdict() for title, curve in scores.curves.items()},
            "examples": {case.name: _pictures(case) for case in scores.cases["examples"]},
        }
        for name, scores in sets.items()
    }
    charts = [
        chart(title, curve.x_label, curve.y_label, {name: [own.curves[title][2:]] for name, own in sets.items()})
        for title, curve in next(iter(sets.values())).curves.items()
    ]
    sections = [Section(f"Scores on {split}", notes, table), Section("Curves", charts=charts)]
    if history := learning_curves(run, ("loss", *get_task(config["task"]).table_metrics[:2])):
        sections.append(
            Section("Learning", charts=[chart(key, "step", "", {"": [line]}) for key, line in history.items()])
        )
    for name, scores in sets.items():
        note = f"In brackets: {get_task(config['task']).quality}."
        for kind in ("worst", "best"):
            cases = {f"{case.name} ({case.quality:.2f})": _pictures(case) for case in scores.cases[kind]}
            if any(cases.values()):
                rows = {
                    panel: {label: own[panel] for label, own in cases.items()} for panel in next(iter(cases.values()))
                }
                sections.append(Section(f"The {kind} cases{f' of {name}' if name else ''}", [note], grid=rows))
    sections.append(Section("Config", text=yaml.safe_dump(config, sort_keys=False, allow_unicode=True)))

    write_json(run.dir / "details.json", details)
    write_page(run.dir / "report.html", f"{config['command']}: {run.dir.resolve().name}", sections)
    write_json(run.dir / "metrics.json", metrics)  # last, since it marks the run as finished
    show_table(table)
    say(f"See {run.dir / 'report.html'}")


def metrics_table(metrics: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The contents of metrics.json, with a column for each set."""
    sets = metrics.get("sets", {metrics["split"]: metrics})
    keys = dict.fromkeys(key for own in sets.values() for key in own if key != "split")
    return [{"metric": key, **{name: own.get(key) for name, own in sets.items()}} for key in keys]


def _pictures(case: Case) -> dict[str, str]:
    return {name: embed(panel) for name, panel in case.panels().items()}


def learning_curves(run: Run, keys: tuple[str, ...]) -> dict[str, Line]:
    """Some columns of history.csv against the step, if the run has trained."""
    if not (run.dir / "history.csv").exists():
        return {}
    with (run.dir / "history.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return {
        key: ([float(row["step"]) for row in rows if row.get(key)], [float(row[key]) for row in rows if row.get(key)])
        for key in keys
    }
