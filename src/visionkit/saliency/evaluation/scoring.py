"""Saliency results against their masks, whether they come from a network or from a folder of maps."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from visionkit.media.images import read_header, read_image
from visionkit.media.pixels import resize_image, shrink, size_of, to_rgb
from visionkit.reports.intervals import Arrays
from visionkit.runtime.scorer import Case, Curve, Details, Judged, Scorer
from visionkit.saliency.data.samples import SaliencySample
from visionkit.saliency.evaluation.measures import measure, named_measures
from visionkit.saliency.prediction.pipeline import SaliencyResult


@dataclass
class SavedMap:
    """A map in a file."""

    path: Path

    @property
    def levels(self) -> np.ndarray:
        return cv2.cvtColor(read_image(self.path), cv2.COLOR_RGB2GRAY)


class SaliencyScorer(Scorer):
    def judge(self, sample: SaliencySample, result: SaliencyResult | SavedMap) -> tuple[Case, Any]:
        mask = np.ascontiguousarray(sample.mask())
        levels = resize_image(result.levels, size_of(mask))
        measures, area = measure(levels, mask), np.count_nonzero(mask)
        panels = partial(draw, sample, shrink(levels, 256))
        case = Case(sample.name, float(measures.scalars[0]), measures.disagreement, not area, panels)
        return case, (measures, area, str(result.path.absolute()) if isinstance(result, SavedMap) else "")

    def compute(self, judged: Judged) -> tuple[dict[str, float], dict[str, Curve]]:
        scalars, curves = (own.mean(0) for own in _stacked(judged))
        precision, recall, f, _ = curves.tolist()
        return {name: float(value) for name, value in named_measures(scalars, *curves[2:]).items()}, {
            "Precision and recall": Curve("recall", "precision", recall, precision),
            "F-measure": Curve("threshold", "F", [level / 255 for level in range(256)], f),
        }

    def describe(self, judged: Judged) -> Details:
        samples, (scalars, curves) = [sample for sample, _ in judged], _stacked(judged)
        measures, areas, maps = zip(*(kept for _, kept in judged), strict=True)
        f, e = curves[:, 2], curves[:, 3]
        columns = {name: own.tolist() for name, own in named_measures(scalars, f, e).items()}
        arrays = {
            "scalars": scalars,
            "f": f.astype(np.float32),
            "e": e.astype(np.float32),
            "signature": np.array(areas),
            "map": np.array(maps),
            "mask": np.array([str(own.mask_path.absolute()) for own in samples]),
            "depth": np.array([str(own.depth_path.absolute()) if own.depth_path else "" for own in samples]),
        }
        return Details(samples, columns | {"disagreement": [own.disagreement for own in measures]}, arrays)


def _stacked(judged: Judged) -> tuple[np.ndarray, np.ndarray]:
    measures = [kept[0] for _, kept in judged]
    return np.array([own.scalars for own in measures]), np.array([own.curves for own in measures])


def draw(sample: SaliencySample, levels: np.ndarray, depth: bool = False) -> dict[str, np.ndarray]:
    """The panels of one image, at the size of its map."""
    panels = {} if sample.path == sample.mask_path else {"image": read_image(sample.path)}
    if depth and (depth_map := sample.depth()) is not None:
        panels["depth"] = to_rgb(depth_map)
    panels |= {"truth": to_rgb(sample.mask()), "prediction": to_rgb(levels)}
    return {name: resize_image(panel, size_of(levels)) for name, panel in panels.items()}


def draw_saved(arrays: Arrays, image: int, predict: Any) -> dict[str, np.ndarray]:
    """`draw` at full size, from what `SaliencyScorer.describe` saved. A map that is in no file is predicted again."""
    path, mask, depth, saved = (arrays[key][image] for key in ("path", "mask", "depth", "map"))
    header = read_header(Path(path))
    sample = SaliencySample(
        Path(path), "", header=header, mask_path=Path(mask), depth_path=Path(depth) if depth else None
    )
    result = SavedMap(Path(saved)) if saved else predict(sample.path, sample.depth_path or "none")
    return draw(sample, resize_image(result.levels, header.size_wh), depth=True)
