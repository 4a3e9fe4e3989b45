"""`visionkit predict`: results and pictures for a file, a folder or a glob pattern."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

from rich.progress import track

from visionkit.commands.arguments import Arguments
from visionkit.commands.config import compose, require
from visionkit.commands.load import load
from visionkit.commands.runs import Run, create_run, refuse_used
from visionkit.data.names import fold
from visionkit.media.files import find_pictures
from visionkit.media.images import write_image
from visionkit.reports.terminal import console, say
from visionkit.runtime.predictor import UnreadableFiles


def predict(*overrides: str) -> Run:
    """Write predictions to files. To have them in memory instead, use `visionkit.load`."""
    config = compose("predict", Arguments.parse(overrides))
    refuse_used(config["output"])
    weights, images = require(config, "weights", "FILE"), find_pictures(require(config, "source", "FILE|DIR|GLOB"))
    model = load(weights, config["device"])
    frames = list(model.pipeline.frames(images, config["depth"]))
    if len(frames) < len(images):
        say(f"{len(images) - len(frames)} pictures are masks or depth maps of the others, and get no prediction.")
    stems = output_stems(frame.name for frame in frames)
    run, failures = create_run(config), []

    def results() -> Iterator[tuple[Any, str]]:
        stream = model.run(frames, config["batch_size"])
        hidden = not (console.is_terminal or console.is_jupyter)
        try:
            for result in track(stream, "Predicting", len(frames), console=console, transient=True, disable=hidden):
                if config["pictures"]:
                    write_image(run.dir / "pictures" / f"{stems[result.name]}.jpg", result.plot())
                yield result, stems[result.name]
        except UnreadableFiles as error:  # the other images' files are finished first
            failures.append(error)

    say(f"{model.pipeline.write(results(), run.dir)}: see {run.dir}")
    if failures:
        raise failures[0]
    return run


def output_stems(names: Iterable[str]) -> dict[str, str]:
    """A distinct relative path for each image's outputs, also on file systems that ignore case.

    >>> output_stems(["a/1.png", "b/1.png", "a/1.jpg"])
    {'a/1.png': 'a/1.png', 'b/1.png': 'b/1', 'a/1.jpg': 'a/1.jpg'}
    """
    short = {name: str(PurePosixPath(name).with_suffix("")) for name in names}
    uses, taken, stems = Counter(map(fold, short.values())), set(), {}
    for name, stem in short.items():
        stem = (stem if uses[fold(stem)] == 1 else name).replace("../", "")
        while fold(stem) in taken:
            stem += "_"
        taken.add(fold(stem))
        stems[name] = stem
    return stems
