"""A detection data set in memory."""

from collections.abc import Sized
from dataclasses import dataclass, field

import numpy as np

from visionkit.data.index import Index, Sample
from visionkit.detection.formats.labels import Box
from visionkit.reports.datasets import show_data


@dataclass
class DetectionSample(Sample):
    """`objects` lie in the upright image's pixels. `id` is the image's id in a COCO file."""

    objects: list[Box] = field(default_factory=list)
    id: int | str | None = None

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4) float32."""
        return np.array([box.corners for box in self.objects], np.float32).reshape(-1, 4)

    @property
    def crowds(self) -> np.ndarray:
        return np.array([box.crowd for box in self.objects], bool)

    def labels(self, names: list[str]) -> np.ndarray:
        """Each box's position in `names`."""
        return np.array([names.index(box.name) for box in self.objects], np.int64)


@dataclass(repr=False)
class DetectionIndex(Index[DetectionSample]):
    """`classes` gives each class name its id in the label files, in the model's order."""

    classes: dict[str, int] = field(default_factory=dict)

    def _repr_html_(self) -> str:
        from visionkit.detection import task

        return show_data(self, task)


def are_lone(ours: Sized, theirs: Sized) -> bool:
    """Two lone classes are taken for one, whatever their names."""
    return len(ours) == len(theirs) == 1
