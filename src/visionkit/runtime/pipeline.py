"""What stands on either side of a network. Validation, `evaluate` and `predict` share it, so their answers agree."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from visionkit.errors import VisionkitError


class Frame(NamedTuple):
    """One input, not yet read: `image` and `depth` are paths or pictures."""

    name: str
    image: Any
    depth: Any = None


@dataclass(kw_only=True)
class Result(ABC):
    """A prediction. `name` is the image's path below its source, and `image` its RGB pixels."""

    name: str = ""
    image: np.ndarray | None = field(default=None, repr=False)

    @abstractmethod
    def draw(self, image: np.ndarray) -> np.ndarray:
        """The prediction over a copy of its RGB image."""

    def plot(self) -> np.ndarray:
        """The prediction over its own image, (H, W, 3) uint8."""
        if self.image is None:
            raise VisionkitError("This result does not hold its image. Call draw(image).")
        return self.draw(self.image)


R = TypeVar("R", bound=Result)


@dataclass
class Pipeline(ABC, Generic[R]):
    """The fields are plain values, and go into the model file. `size` is the side of the network's input."""

    size: int

    def frames(self, images: dict[str, Path], depth: Any) -> Iterator[Frame]:
        """The frames of a folder of images, given what the user said about depth."""
        return (Frame(name, path, depth) for name, path in images.items())

    @abstractmethod
    def prepare(self, frame: Frame) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        """The frame's RGB image, and the network's inputs as (size, size, C) arrays, uint8 or float32 in 0..1."""

    @abstractmethod
    def finish(self, output: Tensor, size_wh: tuple[int, int]) -> R:
        """One image's row of `Network.infer` → the result in that image's pixels."""

    @abstractmethod
    def write(self, results: Iterable[tuple[R, str]], folder: Path) -> str:
        """Write the task's files for results, each with a relative path of its own. Returns a line that sums up."""


def stack(items: Sequence[Sequence[np.ndarray]]) -> list[Tensor]:
    """Each image's inputs → one (B, H, W, C) tensor per input."""
    return [torch.from_numpy(np.stack(column)) for column in zip(*items, strict=True)]


def to_inputs(stacked: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """(B, H, W, C) → (B, C, H, W) float32 in 0..1 on the device, channels-last in memory."""
    moved = (x.to(device, non_blocking=device.type == "cuda").permute(0, 3, 1, 2) for x in stacked)
    return [x / 255 if x.dtype == torch.uint8 else x for x in moved]
