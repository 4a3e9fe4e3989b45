"""`visionkit check`: what a dataset holds, and what is wrong with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from visionkit.config.arguments import Arguments
from visionkit.config.compose import compose
from visionkit.config.keys import Config
from visionkit.data.names import SPLITS
from visionkit.media.files import write_json
from visionkit.media.images import write_image
from visionkit.reports.pages import Section, embed, write_page
from visionkit.reports.sheets import sheet
from visionkit.reports.terminal import say, say_some, show_table
from visionkit.workflows.datasets import read_split_index, with_experiment
from visionkit.workflows.folders import claim
from visionkit.workflows.runs import Run

SHOWN = 24


def check(
    *overrides: str,
    dataset: str | Mapping[str, Any] | None = None,
    experiments: str | Path | None = None,
    task: Literal["detection", "saliency"] | None = None,
    output: str | Path | None = None,
) -> Run:
    """Check a dataset as `train` would. `run.summary["problems"]` lists what was found; nothing there is raised."""
    config = compose("train", with_experiment(Arguments.parse(overrides, locals())))
    config = {"command": "check", **{key: config[key] for key in ("task", "dataset", "output")}}
    with claim(config) as run:
        _write_check(run, config)
    return run


def _write_check(run: Run, config: Config) -> None:
    index = read_split_index(config)
    facts, tables = index.describe()
    tables = {title: rows for title, rows in tables.items() if rows}
    problems = [*index.problems.errors, *index.problems.warnings]
    verdict = (
        f"{len(index.samples)} images, {len(index.problems.errors)} errors, {len(index.problems.warnings)} warnings."
    )
    pictures = {f"{sample.name} ({sample.split})": index.draw(sample) for sample in index.spread(SHOWN)}

    run.save_config(config)
    summary = {
        "task": config["task"],
        "images": len(index.samples),
        "splits": {split: len(index.split(split)) for split in SPLITS if index.split(split)},
        **facts,
        "notes": index.notes,
        "problems": [problem._asdict() for problem in problems],
    }
    write_json(run.dir / "summary.json", summary)
    if pictures:
        write_image(run.dir / "samples.png", sheet(list(pictures.values()), min(len(pictures), 4), side=384))
    local = [{**problem._asdict(), "file": problem.file.removeprefix(f"{index.root}/")} for problem in problems]
    sections = [
        Section("Summary", [verdict, *index.notes]),
        Section("Problems", ["Errors stop training. Warnings do not." if problems else "None was found."], local),
        *(Section(title, table=rows) for title, rows in tables.items()),
        Section("Samples with their labels", pictures=[(name, embed(image, 592)) for name, image in pictures.items()]),
    ]
    write_page(run.dir / "report.html", f"Check of {index.root.resolve().name}", sections)

    say(*index.notes)
    for rows in tables.values():
        say("")
        show_table(rows)
    say("")
    say_some(
        (f"{problem.severity}: {problem}" for problem in problems), len(index.problems.errors) + 100, "in the report"
    )
    say(verdict, f"See {run.dir / 'report.html'}")
