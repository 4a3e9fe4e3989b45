"""From an image and its depth to a saliency map."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from visionkit.data.matching import only
from visionkit.errors import FileError, VisionkitError, require_choice
from visionkit.media.depth import AUTO, NEAR_BRIGHT, POLARITIES, normalise_depth, read_raw_depth, thin
from visionkit.media.files import PICTURE_SUFFIXES, find_pictures, is_clip
from visionkit.media.images import Header, read_header, read_image
from visionkit.media.pixels import resize_image, size_of
from visionkit.reports.pages import Section, embed, render
from visionkit.runtime.pipeline import Frame, Pipeline, Result, to_array
from visionkit.saliency.data.pairing import Pairing, video_depth
from visionkit.saliency.data.polarity import infer_polarity, kind_of
from visionkit.saliency.plots import draw_map

if TYPE_CHECKING:  # an export predicts without torch
    from torch import Tensor

NO_DEPTH = "none"
_ASK = "This model was trained with depth. Give it as depth=, or say depth=none to use colour alone."
_ASK_FRAMES = "is a video or DICOM file. Give depth= a folder with a map for each frame, or say depth=none"


@dataclass
class SaliencyResult(Result):
    """`map` is (H, W) float32 in 0..1 at the image's size. It is not stretched: with nothing salient it stays dark."""

    map: np.ndarray

    @property
    def levels(self) -> np.ndarray:
        """The map as uint8, as it is written and scored."""
        return np.rint(self.map * 255).astype(np.uint8)

    @property
    def mask(self) -> np.ndarray:
        """(H, W) bool: where the map is over one half."""
        return self.map > 0.5

    def cutout(self) -> np.ndarray:
        """(H, W, 4) RGBA: the image, as opaque as the map is high. What is fully transparent is black."""
        levels = self.levels
        return np.dstack([self.pixels * (levels > 0)[..., None], levels])

    def _repr_html_(self) -> str:
        panels = {self.name or "overlay": self.plot(), "map": self.levels}
        return render([Section(pictures=[(name, embed(panel, 592)) for name, panel in panels.items()])])

    def draw(self, image: np.ndarray) -> np.ndarray:
        return draw_map(image, self.map)


@dataclass
class SaliencyPipeline(Pipeline[SaliencyResult]):
    """Images are stretched to a square. `depth` is whether the network was trained with depth.

    Args:
        depth_scaling: Training sets "robust", which settles polarity and keeps stray pixels from setting the range.
            A model file without this field was trained on "min_max", with 8-bit maps as they are.
        depth_polarity: "near_bright" or "near_dark" states the polarity of the maps that are given now.
        trained_polarity: The polarity that was stated in training, for "8-bit" or "raw" maps. "auto" keeps to it.
    """

    depth: bool = True
    depth_scaling: str = "min_max"
    depth_polarity: str = AUTO
    trained_polarity: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_choice("depth_scaling", self.depth_scaling, ("robust", "min_max"))
        require_choice("depth_polarity", self.depth_polarity, POLARITIES)

    def frames(self, images: dict[str, Path], depth: Any) -> Iterator[Frame]:
        if self.depth and depth is None:
            raise VisionkitError(_ASK)
        pairing = Pairing(images)
        images = pairing.images(images)
        if not self.depth or _is_none(depth):
            return super().frames(images, NO_DEPTH)
        clips = {name: path for name, path in images.items() if is_clip(path)}
        if not isinstance(depth, str | Path) or Path(depth).expanduser().is_file():
            if len(images) > 1:
                raise VisionkitError(f"One depth map cannot serve {len(images)} images. Give depth= a folder.")
            if clips:
                raise FileError(min(clips.values()), _ASK_FRAMES)
            return super().frames(images, Path(depth).expanduser() if isinstance(depth, str) else depth)
        pictures, stills = _other_pictures(depth, images, pairing), images.keys() - clips.keys()
        maps = {name: path for name, path in pictures.items() if pairing.role(name) == "depth"} or pictures
        found = pairing.depth([name for name in images if name in stills], maps, shared=True)[0]
        if stills and not found.keys() - {""}:
            raise VisionkitError(
                f"No file in {depth} is named like any of the images, such as {min(stills)}, or is close in time."
            )
        sources: dict[str, Any] = {name: _Candidates(found.get(name, [])) for name in stills}
        sources |= {name: _Frames(video_depth(name, path, pictures, len(images) == 1)) for name, path in clips.items()}
        return (Frame(name, path, sources[name]) for name, path in images.items())

    def prepare(self, frame: Frame) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        header = read_header(Path(frame.image)) if isinstance(frame.image, str | Path) else None
        image, square = read_image(frame.image, header), (self.size, self.size)
        if not self.depth:
            return image, (resize_image(image, square),)
        if frame.depth is None:
            raise VisionkitError(_ASK)
        depth = np.zeros(square, np.float32)
        if not _is_none(frame.depth):
            in_folder = isinstance(frame.depth, _Candidates | _Frames)
            depth = self.read_depth(_depth_source(frame), header or Header(size_of(image)), in_folder)
        return image, (resize_image(image, square), resize_image(depth, square)[..., None])

    def read_depth(self, source: Any, image: Header | None = None, in_folder: bool = False) -> np.ndarray:
        """A file, array or tensor as the network takes it, before resizing: (H, W) float32 in 0..1."""
        raw, robust = thin(read_raw_depth(source, image), self.size), self.depth_scaling == "robust"
        polarity = self.depth_polarity
        if polarity == AUTO:
            polarity = self.trained_polarity.get(kind_of(raw.dtype), AUTO)
        if polarity == AUTO and raw.dtype == np.uint8:
            polarity = infer_polarity(raw, source, in_folder) if robust else NEAR_BRIGHT
        return normalise_depth(raw, polarity, robust)

    def decode(self, output: Any) -> Tensor:
        logits = output[0] if isinstance(output, tuple | list) else output
        if (shape := tuple(getattr(logits, "shape", ())))[1:2] != (1,) or len(shape) != 4:
            raise VisionkitError(
                "A saliency network must return logits (B, 1, H, W), or a sequence with those first, "
                f"but this one returns {shape or type(logits).__name__}."
            )
        return logits.float().sigmoid()

    def ablations(self, samples: Sequence[Any]) -> dict[str, list[Any]]:
        return {"depth": [replace(sample, depth_path=None) for sample in samples]} if self.depth else {}

    def finish(self, output: np.ndarray | Tensor, size_wh: tuple[int, int]) -> SaliencyResult:
        enlarged = resize_image(to_array(output[0]).copy(), size_wh)
        return SaliencyResult(enlarged.clip(0, 1, out=enlarged))


class _Candidates(list[Path]):
    """The depth files that are named like an image. There should be one."""


class _Frames(list[Path | None]):
    """The depth file of each frame of a video."""


def _is_none(depth: Any) -> bool:
    return isinstance(depth, str) and depth == NO_DEPTH


def _other_pictures(folder: str | Path, images: dict[str, Path], pairing: Pairing) -> dict[str, Path]:
    """The pictures under `folder`, less the images and any masks."""
    sources = {path.resolve() for path in images.values()}
    pictures = find_pictures(folder, PICTURE_SUFFIXES).items()
    return {name: path for name, path in pictures if path.resolve() not in sources and pairing.role(name) != "label"}


def _depth_source(frame: Frame) -> Any:
    if isinstance(frame.depth, _Candidates):
        if not frame.depth:
            raise FileError(frame.image, "has no depth map of the same name or time")
        return only(frame.depth, "depth map")
    if isinstance(frame.depth, _Frames):
        number = frame.number or 0
        if number >= len(frame.depth) or frame.depth[number] is None:
            raise FileError(Path(frame.name), f"has no depth map for frame {number}")
        return frame.depth[number]
    return frame.depth
