"""A saliency dataset in memory."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from visionkit.data.index import Index, Sample
from visionkit.data.names import parts
from visionkit.errors import VisionkitError
from visionkit.media.depth import read_depth
from visionkit.media.images import read_image
from visionkit.media.masks import read_mask
from visionkit.media.pixels import resize_image, shrink, size_of, to_rgb
from visionkit.saliency.plots import draw_map


class DepthFacts(NamedTuple):
    """A raw depth map's number type, range and share of holes, and whether the object's mean is above the rest's."""

    dtype: str
    low: float
    high: float
    holes: float
    object_high: bool | None


@dataclass
class SaliencySample(Sample):
    """`area` is the share of the mask that is salient."""

    mask_path: Path = Path()
    depth_path: Path | None = None
    area: float = 0.0
    depth_facts: DepthFacts | None = None

    def mask(self) -> np.ndarray:
        """(H, W) bool, at the mask file's own size."""
        return read_mask(self.mask_path, self.header)

    def depth(self, side: int | None = None) -> np.ndarray | None:
        """(H, W) float32 in 0..1, at the depth file's own size, or thinned for a network input of `side`."""
        return read_depth(self.depth_path, self.header, side) if self.depth_path else None


@dataclass(repr=False)
class SaliencyIndex(Index[SaliencySample]):
    """`wants_depth` is False when the user asked for colour alone."""

    wants_depth: bool = True

    @property
    def has_depth(self) -> bool:
        return any(sample.depth_path for sample in self.samples)

    def adapt(self, pipeline: Any) -> None:
        if pipeline.depth and self.wants_depth and not self.has_depth:
            raise VisionkitError(f"The model was trained with depth, but {self.root} has none. Say depth=none.")

    def describe(self) -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
        splits = [
            {
                "split": split,
                "images": len(samples),
                "median salient share": float(np.median([sample.area for sample in samples])),
                "empty masks": sum(sample.area == 0 for sample in samples),
            }
            for split, samples in self.splits.items()
        ]
        folders: dict[str, list[SaliencySample]] = {}
        for sample in self.samples:
            if sample.depth_facts:
                folders.setdefault(parts(sample.name)[0] or ".", []).append(sample)
        depth = [{"images in": folder, **_depth_row(samples)} for folder, samples in folders.items()]
        return {"boxes": 0, "classes": {}, "depth": depth}, {"Splits": splits, "Depth": depth}

    def draw(self, sample: SaliencySample) -> np.ndarray:
        image, depth = shrink(read_image(sample.path), 384), sample.depth()
        marked = draw_map(image, sample.mask())
        return np.hstack([image, marked] if depth is None else [marked, to_rgb(resize_image(depth, size_of(image)))])


def _depth_row(samples: list[SaliencySample]) -> dict[str, Any]:
    facts = [sample.depth_facts for sample in samples if sample.depth_facts]
    votes = Counter(fact.object_high for fact in facts)
    high, low = votes[True], votes[False]
    # Salient objects are usually nearer than the rest of the scene.
    polarity = "near is bright" if high > 2 * low else "near is dark" if low > 2 * high else "unclear"
    return {
        "type": ", ".join(sorted({fact.dtype for fact in facts})),
        "range": f"{min(fact.low for fact in facts):g} to {max(fact.high for fact in facts):g}",
        "holes": float(np.mean([fact.holes for fact in facts])),
        "polarity": polarity,
        "maps that agree": f"{max(high, low)} of {len(facts)}",
    }
