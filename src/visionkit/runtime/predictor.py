"""A trained network, ready for images."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, runtime_checkable

import numpy as np

from visionkit.errors import FileError, VisionkitError
from visionkit.media.clips import read_clip
from visionkit.media.files import existing, find_sources, is_clip
from visionkit.media.memory import bounded_batches, decoded_bytes
from visionkit.media.pixels import size_of
from visionkit.runtime.engines import Engine
from visionkit.runtime.machine import thread_count
from visionkit.runtime.pipeline import Frame, Pipeline, R, by_shape, stack, to_inputs

if TYPE_CHECKING:  # an export predicts without torch
    import torch

_Prepared = tuple[Frame, np.ndarray, tuple[np.ndarray, ...]]
T = TypeVar("T")


class UnreadableFiles(VisionkitError):
    """Ends a stream that passed over some files, after all the other results. `errors` has them by name."""

    def __init__(self, errors: Mapping[str, FileError]) -> None:
        super().__init__(errors)
        self.errors = errors

    def __str__(self) -> str:
        start = f"{len(self.errors)} file(s) could not be read, or not to the end:"
        return "\n  ".join([start, *sorted(map(str, self.errors.values()))])


@runtime_checkable
class Tracks(Protocol[R]):
    """A pipeline that can follow its objects from frame to frame."""

    def track(self, results: Iterable[R], one_clip: bool = False) -> Iterator[R]: ...


class Predictor(Generic[R]):
    """What `visionkit.load` returns: an engine between the two halves of a task's pipeline."""

    def __init__(self, engine: Engine, pipeline: Pipeline[R], device: str | torch.device = "cpu") -> None:
        self.engine, self.pipeline, self.device = engine, pipeline, device

    def __repr__(self) -> str:
        return f"Predictor({type(self.engine).__name__} on {self.device}, {self.pipeline})"

    def predict(self, image: Any, depth: Any = None, mm_per_pixel: float | None = None) -> R:
        """The result for one image. It and `depth` may be a path, a PIL image, an RGB array or a tensor."""
        check_scale(mm_per_pixel)
        frame, *more = islice(_unfold(_frame(0, (image, depth))), 2)
        if more:
            raise VisionkitError(f"{image} has several frames. Use `for result in model.stream(path)`.")
        return self._run([(frame, *self.pipeline.prepare(frame))], mm_per_pixel)[0]

    def inputs(self, image: Any, depth: Any = None) -> list[torch.Tensor]:
        """The tensors (1, C, H, W) that the network gets for one image."""
        return to_inputs(stack([self.pipeline.prepare(Frame("", image, depth))[1]]), "cpu")

    def stream(
        self,
        source: str | Path | Iterable[Any],
        depth: Any = None,
        batch_size: int | None = None,
        mm_per_pixel: float | None = None,
        track: bool = False,
    ) -> Iterator[R]:
        """The results for each frame of a file, folder or glob pattern, or of any iterable of images or (image, depth)
        pairs, in order and in constant memory.

        A file that cannot be read does not stop the others: `UnreadableFiles` names all of them at the end.
        Batches have 8 frames, but 1 from an iterable without a length, which may be a live camera.

        With `track`, a detector's results also have `ids` and a running `total`. These start again with each file,
        while the images of an iterable are the frames of one clip.
        """
        check_scale(mm_per_pixel)
        if track:
            if not isinstance(self.pipeline, Tracks):
                raise VisionkitError("track=True needs a model that finds objects.")
            results = self.stream(source, depth, batch_size, mm_per_pixel)
            return self.pipeline.track(results, one_clip=not isinstance(source, str | Path))
        batch_size = batch_size or (8 if isinstance(source, Path | Sized) else 1)
        if isinstance(source, str | Path):
            return self.run(self.pipeline.frames(find_sources(source), depth), batch_size, mm_per_pixel)
        pairs = (item if isinstance(item, tuple) else (item, depth) for item in source)
        frames = (_frame(position, pair) for position, pair in enumerate(pairs))
        return self.run(frames, batch_size, mm_per_pixel, read_ahead=False)

    def run(
        self, frames: Iterable[Frame], batch_size: int = 8, mm_per_pixel: float | None = None, read_ahead: bool = True
    ) -> Iterator[R]:
        """`stream` for frames that are already named and paired. The next batch is decoded while this one runs."""
        failures: dict[str, FileError] = {}

        def unfolded() -> Iterator[Frame]:
            for frame in frames:
                try:
                    yield from _unfold(frame)
                except FileError as error:
                    failures[frame.name] = error.with_traceback(None)

        def prepare(frame: Frame) -> _Prepared | None:
            try:
                return frame, *self.pipeline.prepare(frame)
            except FileError as error:
                failures[frame.name] = error.with_traceback(None)
                return None

        with ThreadPoolExecutor(min(thread_count(), 8)) as readers:
            waiting = bounded_batches(unfolded(), batch_size, _decoded_bytes)
            batches = ([*filter(None, readers.map(prepare, own))] for own in waiting)
            for batch in ahead(batches) if read_ahead else batches:
                yield from self._run(batch, mm_per_pixel)
        if failures:
            raise UnreadableFiles(failures)

    def _run(self, batch: Sequence[_Prepared], mm_per_pixel: float | None) -> list[R]:
        results = {}
        for positions in by_shape([inputs for _, _, inputs in batch]):
            outputs = self.engine.run(*map(np.stack, zip(*(batch[i][2] for i in positions), strict=True)))
            for position, output in zip(positions, outputs, strict=True):
                (name, _, _, number, clip), image, _ = batch[position]
                results[position] = result = self.pipeline.finish(output, size_of(image))
                result.name, result.frame, result.clip, result.image = name, number, clip, image
                result.mm_per_pixel = (mm_per_pixel, mm_per_pixel) if mm_per_pixel else clip and clip.mm_per_pixel
        return [results[position] for position in range(len(batch))]


def check_scale(mm_per_pixel: float | None) -> None:
    if mm_per_pixel is not None and not 0 < mm_per_pixel < 1e9:
        raise VisionkitError(f"mm_per_pixel must be a finite number above 0, such as 0.3, not {mm_per_pixel}.")


def _frame(position: int, pair: tuple[Any, ...]) -> Frame:
    if len(pair) != 2:
        raise VisionkitError(f"Expected an image or an (image, depth) pair, but got a tuple of {len(pair)}.")
    name = Path(pair[0]).name if isinstance(pair[0], str | Path) else str(position)
    image, depth = (x.copy() if isinstance(x, np.ndarray) else x for x in pair)  # cameras reuse their buffers
    return Frame(name, image, depth)


def _unfold(frame: Frame) -> Iterator[Frame]:
    """The frames of a video or DICOM file. Anything else is one frame already."""
    if not (isinstance(frame.image, str | Path) and is_clip(Path(frame.image))):
        yield frame
        return
    for number, (clip, pixels) in enumerate(read_clip(existing(frame.image))):
        yield frame._replace(image=pixels, number=None if clip.length == 1 else number, clip=clip)


def _decoded_bytes(frame: Frame) -> int:
    return decoded_bytes(frame.image) + decoded_bytes(frame.depth)


def ahead(batches: Iterator[list[T]]) -> Iterator[list[T]]:
    """The same batches, each made in another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, batches, None)
            yield batch
