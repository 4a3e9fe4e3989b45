"""`visionkit score`: the scores of predictions that are already in files, ours or another method's."""

import json
from pathlib import Path

from visionkit.config.arguments import Arguments
from visionkit.config.compose import Config, compose, require
from visionkit.data.names import SPLITS
from visionkit.data.records import RECORD_SUFFIXES
from visionkit.errors import VisionkitError, require_choice
from visionkit.media.files import existing
from visionkit.reports.tables import write_csv
from visionkit.reports.terminal import say
from visionkit.tasks import TASKS, get_task
from visionkit.workflows.comparison.scored import read_scored
from visionkit.workflows.folders import claim
from visionkit.workflows.records import score_records
from visionkit.workflows.report import write_report
from visionkit.workflows.results import write_results
from visionkit.workflows.runs import Run


def score(
    *overrides: str,
    predictions: str | Path | None = None,
    labels: str | Path | None = None,
    split: str | None = None,
    split_from: str | Path | None = None,
    group: str | None = None,
    threshold: float | None = None,
    name: str | None = None,
    output: str | Path | None = None,
) -> Run:
    """Score a folder of saliency maps, or a file of COCO results, against their labels.

    A folder of several methods gives a run for each, under methods/, and a report on all of them. With a farm's
    records as `labels`, each animal's verdict and total are scored instead.
    """
    config = compose("score", Arguments.parse(overrides, locals()))
    found, truth = (existing(require(config, key, "DIR|JSON")) for key in ("predictions", "labels"))
    if config["split"]:
        require_choice("split", config["split"], SPLITS)
    config["predictions"], config["labels"] = str(found.absolute()), str(truth.absolute())
    with claim(config) as run:
        if truth.is_file() and truth.suffix.lower() in RECORD_SUFFIXES:
            score_records(config, run)
            return run
        config["task"] = next(task for task in reversed(TASKS) if get_task(task).wrote(found))
        if methods := get_task(config["task"]).find_methods(found, truth):
            _score_methods(config, run, methods)
        else:
            _score(config, run)
    return run


def _score(config: Config, run: Run, quiet: bool = False) -> None:
    images = _images_of(Run(existing(config["split_from"])), config["split"]) if config["split_from"] else None
    split, sets = get_task(config["task"]).score_files(
        Path(config["predictions"]),
        Path(config["labels"]),
        config["split"] if images is None else None,
        config["group"],
        images,
        config["threshold"],
    )
    run.save_config(config)
    write_results(run, split, sets, [], quiet=quiet)


def _images_of(run: Run, split: str | None) -> list[str]:
    """The images that a run has scored, or one of its splits."""
    if not split and run.finished and (scored := read_scored(run, run.config))[0].arrays:
        return [name for own in scored for name in own.arrays["name"].tolist()]
    saved = json.loads(existing(run.dir / "split.json").read_bytes())
    return saved[split] if split else saved["test"] or saved["val"]


def _score_methods(config: Config, folder: Run, methods: dict[str, Path]) -> None:
    """A method that cannot be scored does not stop the others."""
    if config["name"]:
        raise VisionkitError(f"{config['predictions']} holds {len(methods)} method(s), which their folders name.")
    runs, failures = {}, []
    for position, (name, path) in enumerate(methods.items(), 1):
        say(f"[{position}/{len(methods)}] {name}")
        run = Run(folder.dir / "methods" / name)
        try:
            _score(
                config | {"predictions": str(path.absolute()), "name": name, "output": str(run.dir)}, run, quiet=True
            )
            runs[name] = run
        except VisionkitError as error:
            failures.append(f"{name}: {error}")
    if runs:
        folder.save_config(config)
        tables = {name: run.per_image.to_dict("records") for name, run in runs.items()}
        write_csv(folder.dir / "per_image.csv", [{"method": name, **row} for name in runs for row in tables[name]])
        write_report(list(runs.values()), folder.dir)
    if failures:
        raise VisionkitError("\n  ".join([f"{len(failures)} method(s) could not be scored:", *failures]))
