"""`visionkit predict`: results, pictures and a report for a file, a folder or a glob pattern."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain, groupby
from pathlib import Path
from typing import Literal

from visionkit.config.arguments import Arguments
from visionkit.config.compose import Config, compose, require
from visionkit.data.groups import name_groups
from visionkit.errors import VisionkitError, require_choice
from visionkit.media.clips import require_decoder, writing_video
from visionkit.media.files import find_sources, is_clip
from visionkit.media.images import write_image
from visionkit.media.pixels import shrink, size_of
from visionkit.models import ModelFile
from visionkit.progress import progress_bar
from visionkit.reports.pages import write_page
from visionkit.reports.terminal import console, say, say_some
from visionkit.runtime.destination import Destination
from visionkit.runtime.pipeline import Result
from visionkit.runtime.predictor import UnreadableFiles, ahead, batched, check_scale
from visionkit.tasks import get_task
from visionkit.workflows.runs import Run, claim

BANNER = "In some DICOM files the scanner's own text could not be hidden. Check the pictures for names before sharing."
LONGEST_PICTURE, LONGEST_VIDEO = 65_000, 4096  # pixels: what JPEG holds, and what players show


def predict(
    *overrides: str,
    weights: str | Path | None = None,
    source: str | Path | None = None,
    depth: str | Path | None = None,
    group: str | None = None,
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
    weights, found = require(config, "weights", "FILE"), find_sources(require(config, "source", "FILE|DIR|GLOB"))
    model = ModelFile.open(weights, config["code"], size=config["size"], threshold=config["threshold"])
    task = get_task(model.card.task)
    for key in ("labels", "group", "mm_per_pixel"):
        if config[key] and not task.counts:
            raise VisionkitError(f"A {model.card.task} model takes no {key}=.")
    if config["labels"]:
        require_choice("labels", config["labels"], ("yolo", "coco"))
    frames = list(model.pipeline().frames(found, config["depth"]))
    if len(frames) < len(found):
        say(f"{len(found) - len(frames)} pictures are masks or depth maps of the others, and get no prediction.")
    sources = {frame.name: found[frame.name] for frame in frames}
    for path in filter(is_clip, sources.values()):
        require_decoder(path)
    groups = dict(zip(sources, name_groups(list(sources), config["group"] or "none")[0], strict=True))
    predictor = model.predictor(config["engine"], config["precision"], config["device"])
    run.save_config(config)
    failures, doubts = list[str](), {}
    destination = Destination(run.dir, sources, groups, config["pictures"], config["labels"])

    def results() -> Iterator[Result]:
        try:
            for result in predictor.run(frames, config["batch_size"], config["mm_per_pixel"]):
                if result.clip and result.clip.doubt and not result.mm_per_pixel:
                    doubts[result.name] = f"{result.name} {result.clip.doubt}. For sizes, give mm_per_pixel=."
                if result.clip and result.clip.banner and (destination.pictures or destination.labels):
                    doubts[""] = BANNER
                yield result
        except UnreadableFiles as error:  # the other images' files are finished first
            failures.extend(str(error).splitlines())

    batches = batched(results(), config["batch_size"], lambda result: result.pixels.nbytes)
    stream = _with_progress(chain.from_iterable(ahead(batches)), list(sources))
    stream = _with_pictures(stream, destination) if destination.pictures else stream
    summary, sections = task.write_predictions(stream, destination, predictor.pipeline)
    failures += map(str, destination.unwritten.values())
    sections[0].notes = [*sections[0].notes, *doubts.values(), *failures]
    write_page(run.dir / "report.html", summary, sections)
    say_some((doubts[name] for name in sorted(doubts)), 5, "in the report")
    say(f"{summary}. See {run.dir / 'report.html'}")
    if failures:
        raise UnreadableFiles("\n".join(failures))


def _with_progress(results: Iterable[Result], names: list[str]) -> Iterator[Result]:
    positions = {name: position for position, name in enumerate(names)}
    with progress_bar(console) as bar:
        row = bar.add_task("Predicting", total=len(names))
        for result in results:
            within = (result.frame or 0) / result.clip.length if result.clip and result.clip.length else 0
            bar.update(row, completed=positions[result.name] + within)
            yield result


def _with_pictures(results: Iterable[Result], destination: Destination) -> Iterator[Result]:
    """Draw each result on the way: a still as a picture, and a clip's frames as one video."""
    for name, own in groupby(results, lambda result: result.name):
        path, add_frame = destination.folder / "pictures" / destination.stems[name], None
        with destination.attempt(name), ExitStack() as video:
            for result in own:
                yield result
                if result.clip and result.frame is not None:
                    drawn = shrink(result.plot(), LONGEST_VIDEO)
                    add_frame = add_frame or video.enter_context(
                        writing_video(path.with_name(f"{path.name}.mp4"), result.clip.rate, size_of(drawn))
                    )
                    add_frame(drawn)
                else:
                    write_image(path.with_name(f"{path.name}.jpg"), shrink(result.plot(), LONGEST_PICTURE))
        yield from own  # noqa: B031 (what is left after a failure)
