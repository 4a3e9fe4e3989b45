"""Scores of a set of results, with the cases that are worth a picture. One or many processes give the same."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch.distributed as dist

from visionkit.reports.intervals import Arrays
from visionkit.reports.pages import Section

CASES, SUSPECTS = 6, 40
Judged = Sequence[tuple[Any, Any]]  # each sample with what `Scorer.judge` kept of its result, in order of name


class Case(NamedTuple):
    """One image. `panels` draws its "image", "truth" and "prediction" as RGB pictures.

    Its `quality`, and how confidently the model is in `disagreement` with its labels, run from 0 to 1.
    """

    name: str
    quality: float
    disagreement: float
    empty: bool
    panels: Callable[[], dict[str, np.ndarray]]


class Curve(NamedTuple):
    x_label: str
    y_label: str
    x: list[float]
    y: list[float]


@dataclass
class Details:
    """What a scored run saves beyond its scores.

    `columns` are those of per_image.csv, in the order of `samples`. `arrays` are what the task needs to score any
    resample of the images and to draw them. Their "signature" tells an image's labels from another's.
    """

    samples: list[Any]
    columns: dict[str, list[Any]]
    arrays: Arrays
    sections: list[Section] = field(default_factory=list)


@dataclass
class Scores:
    """`cases` holds the "best", the "worst", and "examples", which are the same images for any model.

    `details` takes time, so it is a function, which validation does not call.
    """

    metrics: dict[str, float]
    curves: dict[str, Curve]
    cases: dict[str, list[Case]]
    details: Callable[[], Details]


_ORDERS: dict[str, tuple[int, Callable[[Case], Any]]] = {
    "best": (CASES, lambda case: (case.empty, -case.quality, case.disagreement, case.name)),
    "worst": (SUSPECTS, lambda case: (-case.disagreement, case.name)),
    "examples": (CASES, lambda case: hashlib.sha256(PurePosixPath(case.name).stem.encode(errors="replace")).digest()),
}


def gather(value: Any, group: Any = None) -> list[Any]:
    """Every process's `value`. It travels pickled, so metrics can stay on the CPU whatever the training device."""
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def is_first_process() -> bool:
    return not (dist.is_available() and dist.is_initialized()) or dist.get_rank() == 0


class Scorer(ABC):
    """Collects samples and results, and scores them. Every process must call `tune` and `finish`."""

    def __init__(self) -> None:
        self._own: list[tuple[Any, Any]] = []
        self._cases: dict[str, list[Case]] = {kind: [] for kind in _ORDERS}

    @abstractmethod
    def judge(self, sample: Any, result: Any) -> tuple[Case, Any]:
        """One image's case, and the little of its result that the scores need."""

    @abstractmethod
    def compute(self, judged: Judged) -> tuple[dict[str, float], dict[str, Curve]]:
        """The scores and curves."""

    @abstractmethod
    def describe(self, judged: Judged) -> Details: ...

    def tune(self, pipeline: Any) -> dict[str, Any]:
        """Choose the pipeline's settings that suit these results best, and score by them."""
        return {}

    def add(self, sample: Any, result: Any) -> None:
        case, kept = self.judge(sample, result)
        self._own.append((sample, kept))
        for kind, (count, order) in _ORDERS.items():
            self._cases[kind] = sorted([*self._cases[kind], case], key=order)[:count]

    def gathered(self) -> Judged:
        return sorted((pair for shard in gather(self._own) for pair in shard), key=lambda pair: pair[0].name)

    def finish(self) -> Scores:
        judged, shards = self.gathered(), gather(self._cases)
        metrics, curves = self.compute(judged)
        cases = {
            kind: sorted((case for shard in shards for case in shard[kind]), key=order)[:count]
            for kind, (count, order) in _ORDERS.items()
        }
        return Scores({"images": len(judged), **metrics}, curves, cases, partial(self.describe, judged))
