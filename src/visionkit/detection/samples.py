"""A detection data set in memory."""

from dataclasses import dataclass, field

import numpy as np

from visionkit.data.index import Index, Sample
from visionkit.detection.formats.labels import Box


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


@dataclass
class DetectionIndex(Index[DetectionSample]):
    """`classes` gives each class name its id in the label files, in the model's order."""

    classes: dict[str, int] = field(default_factory=dict)
