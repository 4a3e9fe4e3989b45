"""The table that compares runs: which settings varied, and the scores over the seeds."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from visionkit.config.compose import flatten
from visionkit.media.files import canonical
from visionkit.reports.tables import Best
from visionkit.task import Task
from visionkit.workflows.runs import Run

# Settings that do not make another method.
_INCIDENTAL = ("seed", "output", "jobs", "workers", "cache_mb", "launcher", "published", "command", "dataset.published")
Row = dict[str, Any]


@dataclass
class Method:
    """Runs that differ in their seed alone, and the `settings` that tell them from the others."""

    settings: dict[str, str]
    runs: list[Run]

    @property
    def label(self) -> str:
        named = ("method", "row", "experiments")
        return ", ".join(text if key in named else f"{key}={text}" for key, text in self.settings.items()) or "ours"


def _settings(run: Run) -> dict[str, str]:
    config = run.config
    if config["command"] == "score":
        return {"method": config["name"]}
    flat = flatten(config)
    kept = {key: value for key, value in flat.items() if not f"{key}.".startswith(tuple(f"{x}." for x in _INCIDENTAL))}
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in kept.items()}


def group_runs(runs: Sequence[Run]) -> list[Method]:
    groups: dict[str, Method] = {}
    for run in runs:
        settings = _settings(run)
        groups.setdefault(json.dumps(settings, sort_keys=True), Method(settings, [])).runs.append(run)
    ours = [method for method in groups.values() if "method" not in method.settings]

    def values(key: str, among: Sequence[Method]) -> set[str | None]:
        return {method.settings.get(key) for method in among}

    # A setting that follows from the experiment's or the row's name needs no column of its own.
    keys = dict.fromkeys(key for method in ours for key in method.settings)
    names = [key for key in ("experiments", "row") if len(values(key, ours)) > 1]
    families = defaultdict(list)
    for method in ours:
        families[tuple(method.settings.get(key) for key in names)].append(method)
    varied = [key for key in keys if any(len(values(key, family)) > 1 for family in families.values())]
    varied = [key for key in varied if key != "model.pretrained" or "pretrained" not in varied]
    shown = [{key: method.settings[key] for key in (*names, *varied) if key in method.settings} for method in ours]
    for method, settings in zip(ours, shown, strict=True):
        named = len(ours) < len(groups) or not settings
        method.settings = ({"method": method.settings.get("experiments", "ours")} if named else {}) | settings
    return list(groups.values())


def score_tables(methods: Sequence[Method], task: Task) -> tuple[list[Row], list[Row]]:
    """The table as text, with "mean ± deviation" cells, and the same table as plain numbers."""
    sets: dict[tuple[str, str, int], dict[int, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    for position, method in enumerate(methods):
        for run in method.runs:
            for name, scores in run.metrics.get("sets", {"": run.metrics}).items():
                sets[name, scores["split"], scores["images"]][position].append(scores)
    columns = dict.fromkeys(key for method in methods for key in method.settings)
    texts: list[Row] = []
    numbers: list[Row] = []
    for (name, split, images), found in sets.items():
        means = {
            position: {key: statistics.fmean(scores[key] for scores in own) for key in task.table_metrics}
            for position, own in found.items()
        }
        place = {"set": name} if any(name for name, _, _ in sets) else {}
        for position, own in found.items():
            settings = {key: methods[position].settings.get(key) for key in columns}
            text: Row = {**place, **settings, "split": split, "images": images, "seeds": len(own)}
            number = dict(text)
            for key, mean in means[position].items():
                deviation = statistics.stdev(scores[key] for scores in own) if len(own) > 1 else None
                cell = f"{mean:.3f}" if deviation is None else f"{mean:.3f} ± {deviation:.3f}"
                best = (min if key in task.lower_is_better else max)(other[key] for other in means.values())
                text[key] = Best(cell) if mean == best and len(found) > 1 else cell
                number |= {key: mean, f"{key}_std": deviation}
            for key, value in (methods[position].runs[0].config.get("published") or {}).items():
                text[f"published {key}"], number[f"published {key}"] = f"{value:.3f}", value
            texts.append(text)
            numbers.append(number)
        for label, figures in _published([run for position in found for run in methods[position].runs], name, images):
            start = {**place, next(iter(columns)): f"{label} (published)", "split": "test", "images": images}
            texts.append(start | {key: f"{value:.3f}" for key, value in figures.items()})
            numbers.append(start | figures)
    return texts, numbers


def _published(runs: Sequence[Run], subset: str, images: int) -> Iterator[tuple[str, dict[str, float]]]:
    """Published figures for a test set, if it and each run's training data have the protocol's numbers of images."""
    protocols = [own for run in runs if (own := run.config.get("dataset", {}).get("published"))]
    if not protocols:
        return
    for run in runs:
        if (run.dir / "split.json").exists():
            split = json.loads((run.dir / "split.json").read_bytes())
            if len(split["train"]) + len(split["val"]) != protocols[0]["train_images"]:
                return
    for name, entry in protocols[0]["sets"].items():
        if canonical(name) == canonical(subset) and images in entry["images"]:
            for label, figures in entry["methods"].items():
                yield label, dict(zip(protocols[0]["metrics"], figures, strict=True))
