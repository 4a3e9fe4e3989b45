"""A trained network, ready for images."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Generic

import numpy as np
import torch

from visionkit.blocks import fold
from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import find_pictures
from visionkit.media.pixels import size_of
from visionkit.runtime.network import Network
from visionkit.runtime.pipeline import Frame, Pipeline, R, stack, to_inputs

_Prepared = tuple[str, np.ndarray, tuple[np.ndarray, ...]]


class UnreadableFiles(VisionkitError):
    """Ends a stream that passed over some files, after all the other results."""


class Predictor(Generic[R]):
    """What `visionkit.load` returns. It takes `network` over, and folds it for inference.

    `seen` holds the fingerprints of the images that the network was trained, validated and tested on.
    """

    def __init__(
        self,
        network: Network,
        pipeline: Pipeline[R],
        device: str | torch.device = "auto",
        seen: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        self.pipeline, self.seen = pipeline, seen or {}
        try:
            self.device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)
            torch.empty(0, device=self.device)
        except (RuntimeError, AssertionError) as error:
            raise VisionkitError(f"The device '{device}' is not available here. Try auto or cpu.") from error
        self.network = fold(network).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def predict(self, image: Any, depth: Any = None) -> R:
        """The result for one image. It and `depth` may be a path, a PIL image, an RGB array or a tensor."""
        return self._run([self._prepare(_frame(0, (image, depth)))])[0]

    def stream(self, source: str | Path | Iterable[Any], depth: Any = None, batch_size: int = 8) -> Iterator[R]:
        """The results for a file, folder or glob pattern, or for any iterable of images or (image, depth) pairs.

        One batch is in memory at a time. A file that cannot be read does not stop the others: `UnreadableFiles` names
        all of them at the end.
        """
        if isinstance(source, str | Path):
            return self.run(self.pipeline.frames(find_pictures(source), depth), batch_size)
        pairs = (item if isinstance(item, tuple) else (item, depth) for item in source)
        return self.run((_frame(position, pair) for position, pair in enumerate(pairs)), batch_size)

    def run(self, frames: Iterable[Frame], batch_size: int = 8) -> Iterator[R]:
        """`stream` for frames that are already named and paired."""
        batch, failures = [], []
        for frame in frames:
            try:
                batch.append(self._prepare(frame))
            except FileError as error:
                failures.append(str(error))
            if len(batch) >= batch_size:
                yield from self._run(batch)
                batch = []
        if batch:
            yield from self._run(batch)
        if failures:
            raise UnreadableFiles("\n  ".join([f"{len(failures)} image(s) were passed over:", *failures]))

    def _prepare(self, frame: Frame) -> _Prepared:
        return frame.name, *self.pipeline.prepare(frame)

    @torch.inference_mode()
    def _run(self, batch: Sequence[_Prepared]) -> list[R]:
        outputs = self.network.infer(*to_inputs(stack([inputs for _, _, inputs in batch]), self.device))
        results = []
        for (name, image, _), output in zip(batch, outputs, strict=True):
            results.append(self.pipeline.finish(output, size_of(image)))
            results[-1].name, results[-1].image = name, image
        return results


def _frame(position: int, pair: tuple[Any, ...]) -> Frame:
    return Frame(Path(pair[0]).name if isinstance(pair[0], str | Path) else str(position), *pair)
