"""A comparison's curves and grids of pictures: as files for print, and for its page."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from visionkit.errors import VisionkitError
from visionkit.media.pixels import resize_image, size_of
from visionkit.reports.figures import chart, write_chart, write_grid
from visionkit.reports.pages import Section, embed
from visionkit.reports.tables import write_csv
from visionkit.task import Metric
from visionkit.tasks import get_task
from visionkit.workflows.comparison.contests import Contest
from visionkit.workflows.comparison.methods import Method
from visionkit.workflows.comparison.scored import Scored, decode, stem_of
from visionkit.workflows.results import learning_curves

MOST_METHODS = 16  # in a figure: the best ones
_PANELS = ("image", "depth", "truth")


def write_figures(folder: Path, contests: Sequence[Contest], main: Metric, images: Sequence[str]) -> list[Section]:
    """Each set's curves and grid. The grid shows those of the `images` that the set has, or else its examples."""
    sections, taken, load = [], set(), cache(_load)
    shown = {contest: contest.ranked(main)[:MOST_METHODS] for contest in contests}
    labels = [*dict.fromkeys(own.label for contest, best in shown.items() for own in contest.entries if own in best)]
    for contest, best in shown.items():
        name = _slug(contest.title)
        while name.casefold() in taken:
            name += "_"
        taken.add(name.casefold())
        entries = {method.label: own for method, own in contest.entries.items() if method in best}
        notes = [f"The {MOST_METHODS} best methods are shown."] if len(best) < len(contest.entries) else []
        charts = _write_curves(folder, name, contest.title, entries, labels)
        notes += [
            f"{label} was scored on degraded copies of these images."
            for label, own in entries.items()
            if own[0].config.get("scanner")
        ]
        rows = {}
        for image in [image for image in images if holds(contest, image)] or contest.first.examples:
            if row := _grid_row(image, {label: own[0] for label, own in entries.items()}, load, notes):
                rows[image] = row
        if rows:
            write_grid(folder / f"{name}_grid", list(rows.values()))
        grid = {image: {column: embed(picture) for column, picture in row.items()} for image, row in rows.items()}
        sections.append(
            Section(f"Curves and predictions: {contest.title}", [*dict.fromkeys(notes)], (), charts, (), grid)
        )
    return sections


def holds(contest: Contest, image: str) -> bool:
    scored = [own[0] for own in contest.entries.values()]
    return any(_find(own, image) or _example(own, image) for own in scored)


def learning_charts(methods: Sequence[Method], keys: tuple[str, ...]) -> list[str]:
    lines: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for method in methods[:MOST_METHODS]:
        for run in method.runs:
            for key, line in learning_curves(run, keys).items():
                lines[key][method.label].append(line)
    return [chart(key, "step", "", own) for key, own in lines.items()]


def _slug(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text).strip("_")[:60] or "set"


def _write_curves(
    folder: Path, name: str, title: str, entries: dict[str, list[Scored]], labels: list[str]
) -> list[str]:
    """Each method's curve is the mean of its runs'."""
    charts = []
    for kind, curve in next(iter(entries.values()))[0].curves.items():
        axes = curve["x_label"], curve["y_label"]
        lines: dict[str, Any] = {
            label: [[np.mean([own.curves[kind][axis] for own in scored], 0).tolist() for axis in "xy"]]
            for label, scored in entries.items()
        }
        stem = f"{name}_{_slug(kind.lower().partition(' at ')[0].replace(' and ', ' ').replace('-', ' '))}"
        points = [(label, point) for label, (line,) in lines.items() for point in zip(*line, strict=True)]
        write_csv(folder / f"{stem}.csv", [{"method": label, **dict(zip(axes, x, strict=True))} for label, x in points])
        write_chart(folder / stem, title, *axes, lines, labels)
        charts.append(chart(kind, *axes, lines, labels))
    return charts


def _find(scored: Scored, image: str) -> tuple[Scored, int] | None:
    """The fold and position of an image, given as its stem, its file name or the end of its path."""
    for part in scored.parts if scored.arrays else ():
        found = np.flatnonzero(np.isin(part.stems, _stems(image))).tolist()
        folder = image.rpartition("/")[0]
        for position in found:
            if not folder or f"/{folder}/" in f"/{part.title}/{part.arrays['name'][position]}":
                return part, position
    return None


def _stems(image: str) -> list[str]:
    return [stem_of(image), stem_of(f"{image}.png")]  # a stem may hold dots


def _example(scored: Scored, image: str) -> dict[str, str]:
    return next((scored.examples[stem] for stem in _stems(image) if stem in scored.examples and "/" not in image), {})


def _grid_row(
    image: str, entries: dict[str, Scored], load: Callable[..., Any], notes: list[str]
) -> dict[str, np.ndarray]:
    shared: dict[str, np.ndarray] = {}
    predictions = {}
    for label, scored in entries.items():
        try:
            if not (found := _find(scored, image)):
                raise VisionkitError("Its run has no scores per image: score it again.")
            part, position = found
            panels = get_task(part.config["task"]).draw_saved(part.arrays, position, partial(_predict, part, load))
        except VisionkitError as error:
            notes.append(f"{label} cannot be drawn at full size. {error}")
            panels = {name: decode(picture) for name, picture in _example(scored, image).items()}
        if "prediction" in panels:
            predictions[label if label not in _PANELS else f"{label} (method)"] = panels.pop("prediction")
        shared |= {name: own for name, own in panels.items() if name not in shared or own.size > shared[name].size}
    row = {name: shared[name] for name in _PANELS if name in shared} | predictions
    size = max(map(size_of, row.values()), default=(0, 0))
    return {name: resize_image(np.ascontiguousarray(picture), size) for name, picture in row.items()}


def _predict(scored: Scored, load: Callable[..., Any], *inputs: Any) -> Any:
    if scored.config.get("scanner"):
        raise VisionkitError("Its images were degraded at random.")
    return load(scored).predict(*inputs)


def _load(scored: Scored) -> Any:
    from visionkit.models import ModelFile  # which loads torch

    config = scored.config
    weights, size = (scored.run.dir, None) if config["command"] == "train" else (config["weights"], config["size"])
    model = ModelFile.open(weights, config.get("code"), size=size).predictor("auto", "auto", "cpu")
    if (polarity := config["dataset"].get("depth_polarity", "auto")) != "auto":
        model.pipeline.depth_polarity = polarity  # type: ignore[attr-defined]
    return model
