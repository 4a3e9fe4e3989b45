"""A detection dataset in memory."""

from collections import Counter
from collections.abc import Sized
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from visionkit.data.index import Index, Sample
from visionkit.detection.data.formats.labels import UNNAMED, Box
from visionkit.detection.geometry import sides
from visionkit.detection.plots import draw_boxes
from visionkit.errors import VisionkitError
from visionkit.media.images import read_image
from visionkit.media.pixels import scale_to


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
    def contents(self) -> frozenset[str]:
        return frozenset(box.name for box in self.objects)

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

    def merge(self, other: Self) -> None:
        """Classes are matched by name. Masks name no class, so theirs is the other root's, if that has only one."""
        for unnamed, named in ((self, other), (other, self)):
            if list(unnamed.classes) == [UNNAMED] and len(named.classes) == 1:
                (name,) = unnamed.classes = dict(named.classes)
                for sample in unnamed.samples:
                    sample.objects = [box._replace(name=name) for box in sample.objects]
        if self.classes and other.classes and self.classes.keys().isdisjoint(other.classes):
            ours, theirs = (", ".join(index.classes) for index in (self, other))
            self.problems.warn(other.root, f"has the classes {theirs}, and none of those before it: {ours}")
        self.add_classes(other.classes)
        taken = {sample.id for sample in self.samples}
        for sample in other.samples:
            if sample.id in taken:
                sample.id = None
        super().merge(other)

    def add_classes(self, classes: dict[str, int]) -> None:
        """A new class keeps its id, unless another has it."""
        for name, id_ in classes.items():
            if name not in self.classes:
                self.classes[name] = max(self.classes.values()) + 1 if id_ in self.classes.values() else id_

    def adapt(self, pipeline: Any) -> None:
        """Match the data's classes to the model's by name. Two lone classes are taken for one."""
        present = {box.name for sample in self.samples for box in sample.objects}
        unknown = sorted(present - set(pipeline.names))
        if not unknown:
            return
        lone = are_lone(self.classes, pipeline.names)
        if len(unknown) == len(present) and not lone:
            raise VisionkitError(f"The model knows {', '.join(pipeline.names)}, but the data has {', '.join(unknown)}.")
        for sample in self.samples:
            renamed = [box._replace(name=pipeline.names[0]) for box in sample.objects] if lone else sample.objects
            sample.objects = [box for box in renamed if box.name in pipeline.names]
        outcome = f"taken for its one class, {pipeline.names[0]}" if lone else "left out"
        self.problems.warn(self.root, f"the model does not know {', '.join(unknown)}: those boxes are {outcome}")

    def describe(self) -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
        splits, per_split = [], {}
        for split, samples in self.splits.items():
            counts = [len(sample.objects) for sample in samples]
            row = {
                "images": len(samples),
                "boxes": sum(counts),
                "background": counts.count(0),
                "most boxes": max(counts),
            }
            splits.append({"split": split, **row})
            per_split[split] = Counter(box.name for sample in samples for box in sample.objects)
        corners: dict[str, list[Any]] = {name: [] for name in self.classes}
        for sample in self.samples:
            for box in sample.objects:
                corners[box.name].append(box.corners)
        classes = []
        for name, own in corners.items():
            sizes = np.percentile(sides(np.array(own)), (0, 50, 100), axis=0) if own else ()
            spread = {
                key: f"{w:.0f}×{h:.0f}"
                for key, (w, h) in zip(("least px", "median px", "most px"), sizes, strict=False)
            }
            classes.append({"class": name, **{split: found[name] for split, found in per_split.items()}, **spread})
        totals = {name: len(own) for name, own in corners.items() if own}
        return {"boxes": sum(totals.values()), "classes": totals, "box_sizes": classes}, {
            "Splits": splits,
            "Boxes": classes,
        }

    def draw(self, sample: DetectionSample) -> np.ndarray:
        image, names = scale_to(read_image(sample.path), 384), list(self.classes)
        return draw_boxes(image, sample.boxes * 384 / max(sample.header.size_wh), sample.labels(names), names)


def are_lone(ours: Sized, theirs: Sized) -> bool:
    """Two lone classes are taken for one, whatever their names."""
    return len(ours) == len(theirs) == 1
