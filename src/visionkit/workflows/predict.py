"""`visionkit predict`: results, pictures and a report for a file, a folder or a glob pattern."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Literal

from visionkit.config.arguments import Arguments
from visionkit.config.compose import Config, compose, require
from visionkit.data.groups import name_groups
from visionkit.errors import VisionkitError, require_choice
from visionkit.media.clips import require_decoder
from visionkit.media.files import is_clip, list_sources
from visionkit.media.memory import bounded_batches
from visionkit.models import ModelFile
from visionkit.progress import progress_bar
from visionkit.reports.terminal import console, say, say_some
from visionkit.runtime.destination import Destination
from visionkit.runtime.pipeline import Result
from visionkit.runtime.predictor import UnreadableFiles, ahead, check_scale
from visionkit.tasks import get_task
from visionkit.workflows.folders import claim
from visionkit.workflows.runs import Run

BANNER = (
    "Some DICOM files do not say where their scan is, so the scanner's text was hidden by its look. "
    "Check the pictures for names before sharing."
)


def predict(
    *overrides: str,
    weights: str | Path | None = None,
    source: str | Path | None = None,
    depth: str | Path | None = None,
    depth_polarity: Literal["near_bright", "near_dark"] | None = None,
    group: str | None = None,
    total: Literal["max", "sum"] | None = None,
    mm_per_pixel: float | None = None,
    labels: Literal["yolo", "coco"] | None = None,
    pictures: bool | None = None,
    engine: str | None = None,
    precision: str | None = None,
    size: int | None = None,
    threshold: float | None = None,
    code: str | Path | Sequence[str | Path] | None = None,
    batch_size: int | None = None,
    device: str | None = None,
    output: str | Path | None = None,
) -> Run:
    """Write predictions to files. To have them in memory instead, use `visionkit.load`."""
    config = compose("predict", Arguments.parse(overrides, locals()))
    check_scale(config["mm_per_pixel"])
    with claim(config) as run:
        _predict(config, run)
    return run


def _predict(config: Config, run: Run) -> None:
    weights, listed = require(config, "weights", "FILE"), list_sources(require(config, "source", "FILE|DIR|GLOB"))
    settings = {key: config[key] for key in ("size", "threshold", "depth_polarity")}
    model, found = ModelFile.open(weights, config["code"], **settings), listed.found
    task = get_task(model.card.task)
    for key in ("labels", "group", "total", "mm_per_pixel"):
        if config[key] and not task.counts:
            raise VisionkitError(f"A {model.card.task} model takes no {key}=.")
    if config["labels"]:
        require_choice("labels", config["labels"], ("yolo", "coco"))
    if config["total"]:
        require_choice("total", config["total"], ("max", "sum"))
    frames = list(model.pipeline().frames(found, config["depth"]))
    if len(frames) < len(found):
        say(f"{len(found) - len(frames)} pictures are masks or depth maps of the others, and get no prediction.")
    sources = {frame.name: found[frame.name] for frame in frames}
    for path in filter(is_clip, sources.values()):
        require_decoder(path)
    groups = dict(zip(sources, name_groups(list(sources), config["group"] or "none")[0], strict=True))
    predictor = model.predictor(config["engine"], config["precision"], config["device"], images=len(frames))
    run.save_config(config)
    name = "/".join(model.path.resolve().parts[-2:])
    destination = Destination(
        run.dir, sources, groups, config["pictures"], config["labels"], config["total"] or "max", name
    )
    if listed.passed_over:
        say(listed.note)
        destination.notes.append(
            f"These files are no pictures or clips, and were passed over: {_some(listed.passed_over)}"
        )
    doubts: dict[str, str] = {}

    def results() -> Iterator[Result]:
        try:
            for result in predictor.run(frames, config["batch_size"], config["mm_per_pixel"]):
                if result.clip and result.clip.doubt and not result.mm_per_pixel:
                    doubts[result.name] = f"{result.name} {result.clip.doubt}. For sizes, give mm_per_pixel=."
                if result.clip and result.clip.banner and (destination.pictures or destination.labels):
                    doubts[""] = BANNER
                yield result
        except UnreadableFiles as error:  # the other images' files are finished first
            destination.unread.update(error.errors)
        destination.notes.extend(doubts.values())

    batches = bounded_batches(results(), config["batch_size"], lambda result: result.pixels.nbytes)
    stream = _with_progress(chain.from_iterable(ahead(batches)), list(sources))
    summary = task.write_predictions(stream, destination, predictor.pipeline)
    say_some((doubts[name] for name in sorted(doubts)), 5, "in the report")
    say(f"{summary}. See {run.dir / 'report.html'}")
    if destination.unwritten:
        raise VisionkitError("\n  ".join(["The tables are whole, but some files failed:", *destination.failures]))
    if destination.unread:
        raise UnreadableFiles(destination.unread)


def _some(names: Sequence[str], limit: int = 500) -> str:
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more." if len(names) > limit else ".")


def _with_progress(results: Iterable[Result], names: list[str]) -> Iterator[Result]:
    positions = {name: position for position, name in enumerate(names)}
    with progress_bar(console) as bar:
        row = bar.add_task("Predicting", total=len(names))
        for result in results:
            within = (result.frame or 0) / result.clip.length if result.clip and result.clip.length else 0
            bar.update(row, completed=positions[result.name] + within)
            yield result
