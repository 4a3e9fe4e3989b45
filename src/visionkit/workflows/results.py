"""The files of a scored run: metrics.json, per_image.csv, report.html, and what comparing runs needs."""

from __future__ import annotations

import csv
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from visionkit.data.sets import set_title
from visionkit.media.files import replacing, write_json
from visionkit.reports.figures import Line, chart
from visionkit.reports.intervals import Arrays, intervals, number_groups
from visionkit.reports.pages import Pictures, Section, embed, write_page
from visionkit.reports.tables import Column, write_csv
from visionkit.reports.terminal import say, show_table
from visionkit.task import Task
from visionkit.tasks import get_task
from visionkit.workflows.runs import Run

if TYPE_CHECKING:
    from visionkit.runtime.scorer import Case, Details, Scores

STATISTICS = "statistics.npz"
MOST_ROWS = 20_000  # in a page's table of images


def write_results(
    run: Run,
    split: str,
    sets: Mapping[str, Scores],
    notes: list[str],
    left_out: int = 0,
    sections: Sequence[Section] = (),
    quiet: bool = False,
) -> None:
    """`sets` holds each test set's scores by name. A lone set has the name "". `sections` join the report."""
    config = run.config
    task, root = get_task(config["task"]), data_root(config)
    details = {name: scores.details() for name, scores in sets.items()}
    titles = {name: name or set_title(own.samples, root) for name, own in details.items()}
    arrays = {name: _arrays(own) for name, own in details.items()}
    scored: dict[str, dict[str, Any]] = {}
    for name, scores in sets.items():
        statistic = task.statistic(arrays[name], number_groups(arrays[name]["group"]))
        bounds = {key: list(own) for key, own in intervals([statistic]).items()}
        scored[name] = {"split": split, **scores.metrics, "groups": statistic.groups, "intervals": bounds}
    images = sum(scores.metrics["images"] for scores in sets.values())
    metrics: dict[str, Any] = scored.get("") or {"split": split, "images": images, "sets": scored}
    if left_out:
        metrics["left_out"] = left_out

    rows = {name: _image_rows(own, titles[name]) for name, own in details.items()}
    write_csv(run.dir / "per_image.csv", [row for own in rows.values() for row in own])
    with replacing(run.dir / STATISTICS) as scratch, scratch.open("wb") as file:
        saved: dict[str, Any] = {f"{at}/{key}": x for at, own in enumerate(arrays.values()) for key, x in own.items()}
        np.savez_compressed(file, **saved)
    write_json(run.dir / "details.json", {name: _for_comparing(own, titles[name]) for name, own in sets.items()})
    extra = [section for own in details.values() for section in own.sections]
    for section in extra:
        write_csv(run.dir / section.file, section.table)

    table, caution = metrics_table(metrics, task), _interval_note([own["groups"] for own in scored.values()])
    page = [Section(f"Scores on {split}", [*notes, caution], table), *sections, *extra, *_charts(run, task, sets)]
    for name, scores in sets.items():
        page += _case_sections(task, f" of {name}" if name else "", scores, rows[name])
    page += [*_split_sections(run), Section("Config", text=yaml.safe_dump(config, sort_keys=False, allow_unicode=True))]
    write_page(run.dir / "report.html", f"{config['command']}: {config.get('name') or run.dir.resolve().name}", page)
    write_json(run.dir / "metrics.json", metrics)  # last, since it marks the run as finished
    if not quiet:
        for own in [table] if len(sets) == 1 else [metrics_table({"sets": {n: scored[n]}}, task) for n in sets]:
            show_table(own)
        if extra and len(extra[0].table) > 1:
            show_table([{key: row[key] for key in list(row)[:7]} for row in extra[0].table])  # as wide as fits
        say(caution, f"See {run.dir / 'report.html'}")


def data_root(config: Mapping[str, Any]) -> Any:
    return config["labels"] if config["command"] == "score" else config["dataset"]["root"]


def metrics_table(metrics: Mapping[str, Any], task: Task[Any, Any] | None = None) -> list[dict[Any, Any]]:
    """The scores in metrics.json over all classes, with each set's values and intervals."""
    sets = metrics.get("sets") or {metrics["split"]: metrics}
    keys = dict.fromkeys(key for own in sets.values() for key in own if "/" not in key)
    rows = []
    for key in (key for key in keys if key not in ("split", "intervals")):
        row: dict[Any, Any] = {"metric": key}
        if task and task.metric(key).unit:
            row["per"] = task.metric(key).unit if isinstance(next(iter(sets.values())).get(key), float) else None
        for name, own in sets.items():
            row[name] = own.get(key)
            if own.get("intervals"):
                column = Column(name, "95%") if len(sets) > 1 else "95% interval"
                row[str(column)] = interval_text(own["intervals"].get(key))
        rows.append(row)
    return rows


def interval_text(interval: Sequence[float] | None, digits: int = 3) -> str | None:
    return f"{interval[0]:.{digits}f} to {interval[1]:.{digits}f}" if interval else None


def learning_curves(run: Run, keys: tuple[str, ...]) -> dict[str, Line]:
    """Some columns of history.csv against the step, if the run has trained."""
    if not (run.dir / "history.csv").exists():
        return {}
    with (run.dir / "history.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    lines: dict[str, Line] = {}
    for key in keys:
        column = next((name for name in (key, f"val/{key}", f"train/{key}") if rows and name in rows[0]), key)
        own = [row for row in rows if row.get(column)]
        lines[key] = [float(row["step"]) for row in own], [float(row[column]) for row in own]
    return lines


def _arrays(details: Details) -> Arrays:
    samples = details.samples
    return details.arrays | {
        "name": np.array([sample.name for sample in samples]),
        "group": np.array([sample.group or sample.name for sample in samples]),
        "path": np.array([str(sample.path.absolute()) for sample in samples]),
        "fingerprint": np.array([sample.fingerprint.hex() for sample in samples]),
    }


def _image_rows(details: Details, title: str) -> list[dict[str, Any]]:
    return [
        {"file_name": sample.name, "set": title, "group": sample.group or sample.name}
        | {key: column[position] for key, column in details.columns.items()}
        for position, sample in enumerate(details.samples)
    ]


def _for_comparing(scores: Scores, title: str) -> dict[str, Any]:
    return {
        "title": title,
        "curves": {name: curve._asdict() for name, curve in scores.curves.items()},
        "examples": {case.name: _pictures(case) for case in scores.cases["examples"]},
    }


def _interval_note(groups: Sequence[int]) -> str:
    if max(groups) < 2:
        return "All these images are of one animal or scene, which gives no interval."
    count = f"the {groups[0]}" if len(groups) == 1 else "each set's"
    return f"The intervals come from a bootstrap over {count} groups of images. They leave out the noise of training."


def _charts(run: Run, task: Task[Any, Any], sets: Mapping[str, Scores]) -> list[Section]:
    charts = [
        chart(title, curve.x_label, curve.y_label, {name: [own.curves[title][2:]] for name, own in sets.items()})
        for title, curve in next(iter(sets.values())).curves.items()
    ]
    sections = [Section("Curves", charts=charts)]
    if history := learning_curves(run, ("loss", *task.table_metrics[:2])):
        charts = [chart(key, "step", "", {"": [line]}) for key, line in history.items()]
        sections.append(Section("Learning", charts=charts))
    return sections


def _case_sections(task: Task[Any, Any], which: str, scores: Scores, rows: list[dict[str, Any]]) -> list[Section]:
    drawn = {case.name: Pictures(_pictures(case)) for case in scores.cases["worst"]}
    hidden = {"set", "group"} if all(row["group"] == row["file_name"] for row in rows) else {"set"}
    panels = ", ".join(next(iter(drawn.values()))) or "pictures"
    table = [
        {"rank": rank, "file_name": row["file_name"], panels: drawn.get(row["file_name"]), "disagreement": None}
        | {key: value for key, value in row.items() if key not in hidden}
        for rank, row in enumerate(sorted(rows, key=lambda row: -row["disagreement"])[:MOST_ROWS], 1)
    ]
    notes = [
        f"The images are ranked by their disagreement: {task.disagreement}. Near the top, the label or the model is "
        "wrong. Click a column's name to sort by it."
    ]
    if len(rows) > MOST_ROWS:
        notes.append(f"The first {MOST_ROWS:,} are listed, and per_image.csv has all.")
    best = {f"{case.name} ({case.quality:.2f})": _pictures(case) for case in scores.cases["best"] if not case.empty}
    grid = {panel: {label: own[panel] for label, own in best.items()} for panel in next(iter(best.values()), ())}
    sections = [Section(f"Labels to check{which}", notes, table, sortable=True)]
    if grid:
        sections.append(Section(f"The best cases{which}", [f"In brackets: {task.quality}."], grid=grid))
    return sections


def _split_sections(run: Run) -> list[Section]:
    path = run.dir / "split.json"
    saved = json.loads(path.read_bytes()) if path.exists() else {}
    if "groups" not in saved:
        return []
    lines = []
    for split, groups in saved["groups"].items():
        if named := [f"{name} ({len(images)})" for name, images in groups.items() if images != [name]]:
            lines.append(f"{split}: {', '.join(named)}")
        lines += [f"{split}, merged as near-duplicates: {' + '.join(names)}" for names in saved["merged"][split]]
    notes = ["The groups, with their numbers of images, are listed below and in split.json."] if lines else []
    return [Section("Splits", notes, saved["summary"], text="\n".join(lines))]


def _pictures(case: Case) -> dict[str, str]:
    return {name: embed(panel) for name, panel in case.panels().items()}
