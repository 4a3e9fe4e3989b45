"""An output folder, as it shows itself in a notebook."""

import csv
from itertools import islice
from pathlib import Path

from visionkit.media.images import read_image
from visionkit.reports.pages import Section, chart, embed, render
from visionkit.tasks import get_task
from visionkit.workflows.report import summary_sections
from visionkit.workflows.results import learning_curves, metrics_table
from visionkit.workflows.runs import Run
from visionkit.workflows.sweeps import Sweep

ROWS, PICTURES = 20, 6


def show_folder(folder: Path) -> str:
    """Whichever of these the command left: a sweep's table, scores, learning curves, counts and pictures."""
    run, sections = Run(folder), [Section(notes=[str(folder)])]
    if (folder / "sweep.json").exists() and (finished := [job for job in Sweep(folder).runs if job.finished]):
        sections += summary_sections(finished)
    if run.finished:
        history = learning_curves(run, ("loss", get_task(run.config["task"]).table_metrics[0]))
        charts = [chart(key, "step", "", {"": [line]}) for key, line in history.items()]
        sections.append(Section(table=metrics_table(run.metrics), charts=charts))
    if (folder / "summary.json").exists():
        plain = {key: value for key, value in run.summary.items() if not isinstance(value, list | dict)}
        sections += [
            Section(table=[plain]),
            Section(table=run.summary.get("problems", run.summary.get("scores", []))[:ROWS]),
        ]
    for path in (path for name in ("groups.csv", "table.csv") if (path := folder / name).exists()):
        if not (folder / "sweep.json").exists():
            with path.open(encoding="utf-8", newline="") as file:
                sections.append(Section(table=list(islice(csv.DictReader(file), ROWS))))
    if (folder / "samples.png").exists():
        sections.append(Section(sheet=embed(read_image(folder / "samples.png"), 1200)))
    pictures = sorted((folder / "pictures").rglob("*.jpg"))[:PICTURES]
    return render([*sections, Section(pictures=[(path.name, embed(read_image(path), 592)) for path in pictures])])
