"""From an image and its depth to a saliency map."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from visionkit.data.matching import Matcher, only, without_companions
from visionkit.data.names import role_of
from visionkit.errors import FileError, VisionkitError
from visionkit.media.depth import read_depth
from visionkit.media.files import PICTURE_SUFFIXES, find_pictures, is_clip
from visionkit.media.images import read_header, read_image
from visionkit.media.pixels import resize_image
from visionkit.reports.pages import Section, embed, render
from visionkit.runtime.pipeline import Frame, Pipeline, Result
from visionkit.saliency.plots import draw_map

NO_DEPTH = "none"
_ASK = "This model was trained with depth. Give it as depth=, or say depth=none to use colour alone."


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
    """Images are stretched to a square. `depth` is whether the network was trained with depth."""

    depth: bool = True

    def frames(self, images: dict[str, Path], depth: Any) -> Iterator[Frame]:
        if self.depth and depth is None:
            raise VisionkitError(_ASK)
        images = without_companions(images)
        if not self.depth or (isinstance(depth, str) and depth == NO_DEPTH):
            return super().frames(images, NO_DEPTH)
        if clip := next((path for path in images.values() if is_clip(path)), None):
            raise FileError(clip, "is a video or DICOM file, so no depth map fits it. Say depth=none")
        if not isinstance(depth, str | Path) or Path(depth).is_file():
            if len(images) > 1:
                raise VisionkitError(f"One depth map cannot serve {len(images)} images. Give depth= a folder.")
            return super().frames(images, depth)
        sources = {path.resolve() for path in images.values()}
        maps = {
            name: path for name, path in find_pictures(depth, PICTURE_SUFFIXES).items() if path.resolve() not in sources
        }
        named = {name: path for name, path in maps.items() if role_of(name) == "depth"}
        maps = named or {name: path for name, path in maps.items() if role_of(name) != "label"}
        found = Matcher(images, loose=True).pair(maps, shared=True)
        if not found.keys() - {""}:
            raise VisionkitError(f"No file in {depth} is named like any of the images, such as {next(iter(images))}.")
        return (Frame(name, path, _Candidates(found.get(name, []))) for name, path in images.items())

    def prepare(self, frame: Frame) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
        header = read_header(Path(frame.image)) if isinstance(frame.image, str | Path) else None
        image, square, source = read_image(frame.image, header), (self.size, self.size), frame.depth
        if not self.depth:
            return image, (resize_image(image, square),)
        if source is None:
            raise VisionkitError(_ASK)
        if isinstance(source, _Candidates):
            if not source:
                raise FileError(frame.image, "has no depth map of the same name")
            source = only(source, "depth map")
        absent = isinstance(source, str) and source == NO_DEPTH
        depth = np.zeros(square, np.float32) if absent else resize_image(read_depth(source, header, self.size), square)
        return image, (resize_image(image, square), depth[..., None])

    def decode(self, output: Any) -> Tensor:
        logits = output[0] if isinstance(output, tuple | list) else output
        if (shape := tuple(getattr(logits, "shape", ())))[1:2] != (1,) or len(shape) != 4:
            raise VisionkitError(
                "A saliency network must return logits (B, 1, H, W), or a sequence with those first, "
                f"but this one returns {shape or type(logits).__name__}."
            )
        return logits.float().sigmoid()

    def finish(self, output: Tensor, size_wh: tuple[int, int]) -> SaliencyResult:
        enlarged = resize_image(output[0].cpu().numpy().copy(), size_wh)
        return SaliencyResult(enlarged.clip(0, 1, out=enlarged))


class _Candidates(list[Path]):
    """The depth files that are named like an image. There should be one."""
