"""What stands on either side of a network. Validation, `evaluate` and `predict` share it, so their answers agree."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from visionkit.errors import VisionkitError
from visionkit.media.clips import Clip

if TYPE_CHECKING:  # an export predicts without torch
    import torch
    from torch import Tensor


class Frame(NamedTuple):
    """One input: `image` and `depth` are paths or pictures. A frame of a `clip` has its `number` there."""

    name: str
    image: Any
    depth: Any = None
    number: int | None = None
    clip: Clip | None = None


@dataclass(kw_only=True)
class Result(ABC):
    """A prediction. `name` is the file's path below its source, and `image` the RGB pixels.

    In a video or cine, `frame` counts from 0. `mm_per_pixel`, across and down, is there if the scale is known.
    """

    name: str = ""
    frame: int | None = None
    mm_per_pixel: tuple[float, float] | None = None
    image: np.ndarray | None = field(default=None, repr=False)
    clip: Clip | None = field(default=None, repr=False)

    @abstractmethod
    def draw(self, image: np.ndarray) -> np.ndarray:
        """The prediction over a copy of its RGB image."""

    @property
    def pixels(self) -> np.ndarray:
        """`image`, which must be there."""
        if self.image is None:
            raise VisionkitError("This result does not hold its image.")
        return self.image

    def plot(self) -> np.ndarray:
        """The prediction over its own image, (H, W, 3) uint8."""
        return self.draw(self.pixels)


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
        """The frame's RGB image, and the network's inputs as (H, W, C) arrays, uint8 or float32 in 0..1."""

    @abstractmethod
    def finish(self, output: np.ndarray | Tensor, size_wh: tuple[int, int]) -> R:
        """One image's row of `Network.infer` → the result in that image's pixels."""

    def decode(self, output: Any) -> Tensor:
        """The output of a network that has no `infer` → what `infer` would give."""
        return output

    def finishing_graph(self) -> str | None:
        """The steps that an export adds after the network's `output`, as a graph in ONNX's text format."""
        return None

    def learn_from(self, images: Sequence[Path]) -> None:
        """Record what prediction should know of the training images. Training calls this once, before it starts."""

    def inherit(self, old: Any, seen: Mapping[str, Sequence[str]]) -> None:
        """Take over what still holds from the pipeline of the model that training starts from, and its `seen`."""

    def notes(self, split: str) -> list[str]:
        """What a reader of scores on this split should know of the settings."""
        return []

    def ablations(self, samples: Sequence[Any]) -> dict[str, list[Any]]:
        """For each input that the model can do without, the samples less that input."""
        return {}

    def example(self, size_wh: tuple[int, int] = (64, 64)) -> list[Tensor]:
        """The network's inputs for one picture of seeded noise."""
        rng = np.random.default_rng(0)
        inputs = self.prepare(Frame("", rng.integers(256, size=(*size_wh[::-1], 3), dtype=np.uint8), "none"))[1]
        return to_inputs(stack([inputs]), "cpu")


def stack(items: Sequence[Sequence[np.ndarray]]) -> list[Tensor]:
    """Each image's inputs → one (B, H, W, C) tensor per input."""
    import torch

    return [torch.from_numpy(np.stack(column)) for column in zip(*items, strict=True)]


def by_shape(items: Sequence[Sequence[np.ndarray]]) -> list[list[int]]:
    """The positions of the images' inputs that can be stacked. No image is padded to suit its batch mates."""
    positions = defaultdict(list)
    for position, inputs in enumerate(items):
        positions[inputs[0].shape].append(position)
    return list(positions.values())


def to_inputs(stacked: Sequence[Tensor], device: str | torch.device) -> list[Tensor]:
    """(B, H, W, C) → (B, C, H, W) float32 in 0..1 on the device, channels-last in memory."""
    import torch

    def scaled(x: Tensor) -> Tensor:
        # After their work, torch's threads spin on the cores that another engine and the decoders need.
        return torch.from_numpy(x.numpy() / np.float32(255)) if x.is_cpu else x / 255

    moved = (x.to(device, non_blocking=torch.device(device).type == "cuda").permute(0, 3, 1, 2) for x in stacked)
    return [scaled(x) if x.dtype == torch.uint8 else x for x in moved]


def to_array(x: np.ndarray | Tensor) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.detach().cpu().numpy()
