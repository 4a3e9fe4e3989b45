"""A saliency dataset in memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from visionkit.data.index import Index, Sample
from visionkit.data.names import parts
from visionkit.errors import VisionkitError
from visionkit.media.depth import AUTO, NEAR_BRIGHT, read_depth
from visionkit.media.images import read_image
from visionkit.media.masks import read_mask
from visionkit.media.pixels import resize_image, shrink, size_of, to_rgb
from visionkit.saliency.data.polarity import kind_of
from visionkit.saliency.plots import draw_map


class DepthFacts(NamedTuple):
    """A raw depth map's number type, range and fraction of holes, the polarity that it is read with, and whether the
    salient object is then nearer than the rest."""

    dtype: str
    low: float
    high: float
    holes: float
    polarity: str
    object_nearer: bool | None


@dataclass
class SaliencySample(Sample):
    """`area` is the fraction of the mask that is salient."""

    mask_path: Path = Path()
    depth_path: Path | None = None
    area: float = 0.0
    depth_facts: DepthFacts | None = None

    @property
    def contents(self) -> frozenset[str]:
        return frozenset(["salient"] if self.area else [])

    def mask(self) -> np.ndarray:
        """(H, W) bool, at the mask file's own size."""
        return read_mask(self.mask_path, self.header)

    def depth(self, side: int | None = None) -> np.ndarray | None:
        """(H, W) float32 in 0..1, at the depth file's own size, or thinned for a network input of `side`."""
        polarity = self.depth_facts.polarity if self.depth_facts else AUTO
        return read_depth(self.depth_path, self.header, side, polarity) if self.depth_path else None


@dataclass(repr=False)
class SaliencyIndex(Index[SaliencySample]):
    """`wants_depth` is False when the user asked for colour alone. `depth_polarity` is the one that they stated."""

    wants_depth: bool = True
    depth_polarity: str = AUTO

    @property
    def has_depth(self) -> bool:
        return any(sample.depth_path for sample in self.samples)

    def merge(self, other: Self) -> None:
        if self.samples and other.samples and self.has_depth != other.has_depth:
            reason = "has no depth maps, but another folder has. For colour alone: dataset.depth=false"
            self.problems.error((other if self.has_depth else self).root, reason)
        super().merge(other)

    def depth_settings(self) -> dict[str, Any]:
        """The `SaliencyPipeline` fields of a model that is trained on this data."""
        kinds = sorted({kind_of(sample.depth_facts.dtype) for sample in self.samples if sample.depth_facts})
        stated = {} if self.depth_polarity == AUTO else dict.fromkeys(kinds, self.depth_polarity)
        return {"depth": self.has_depth, "depth_scaling": "robust", "trained_polarity": stated}

    def adapt(self, pipeline: Any) -> None:
        if pipeline.depth and self.wants_depth and not self.has_depth:
            raise VisionkitError(f"The model was trained with depth, but {self.location} has none. Say depth=none.")
        if self.depth_polarity != AUTO:
            pipeline.depth_polarity = self.depth_polarity

    def describe(self) -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
        splits = [
            {
                "split": split,
                "images": len(samples),
                "median salient fraction": float(np.median([sample.area for sample in samples])),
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
    polarities = {"near is bright" if fact.polarity == NEAR_BRIGHT else "near is dark" for fact in facts}
    return {
        "type": ", ".join(sorted({fact.dtype for fact in facts})),
        "range": f"{min(fact.low for fact in facts):g} to {max(fact.high for fact in facts):g}",
        "holes": float(np.mean([fact.holes for fact in facts])),
        "polarity": polarities.pop() if len(polarities) == 1 else "differs from map to map",
        "objects that are nearer": f"{sum(bool(fact.object_nearer) for fact in facts)} of {len(facts)}",
    }
