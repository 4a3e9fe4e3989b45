"""Scores of a set of results, with the few cases that are worth a picture. One or many processes give the same."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch.distributed as dist

CASES = 6


class Case(NamedTuple):
    """One image's `quality` from 0 to 1. `panels` draws its "image", "truth" and "prediction" as RGB pictures."""

    name: str
    quality: float
    panels: Callable[[], dict[str, np.ndarray]]


class Curve(NamedTuple):
    x_label: str
    y_label: str
    x: list[float]
    y: list[float]


@dataclass
class Scores:
    """`cases` holds the "best", the "worst", and "examples", which are the same images for any model."""

    metrics: dict[str, float]
    curves: dict[str, Curve]
    cases: dict[str, list[Case]]


_ORDERS: dict[str, Callable[[Case], Any]] = {
    "best": lambda case: (-case.quality, case.name),
    "worst": lambda case: (case.quality, case.name),
    "examples": lambda case: hashlib.sha256(PurePosixPath(case.name).stem.encode(errors="replace")).digest(),
}


def gather(value: Any, group: Any = None) -> list[Any]:
    """Every process's `value`. It travels pickled, so metrics can stay on the CPU whatever the training device."""
    if not (dist.is_available() and dist.is_initialized()):
        return [value]
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


class Scorer(ABC):
    """A task's torchmetrics metric, fed with samples and results."""

    def __init__(self) -> None:
        self._images = 0
        self._cases: dict[str, list[Case]] = {kind: [] for kind in _ORDERS}

    @abstractmethod
    def judge(self, sample: Any, result: Any) -> Case:
        """Update the metric with one result."""

    @abstractmethod
    def compute(self) -> tuple[dict[str, float], dict[str, Curve]]:
        """The metric's values and curves, over all processes."""

    def tune(self, pipeline: Any) -> dict[str, Any]:
        """Choose the pipeline's settings that suit these results best, and score by them."""
        return {}

    def add(self, sample: Any, result: Any) -> None:
        case = self.judge(sample, result)
        self._images += 1
        self._cases = {kind: sorted([*cases, case], key=_ORDERS[kind])[:CASES] for kind, cases in self._cases.items()}

    def finish(self) -> Scores:
        """Every process must call this."""
        metrics, curves = self.compute()
        images, shards = zip(*gather((self._images, self._cases)), strict=True)
        cases = {
            kind: sorted((case for shard in shards for case in shard[kind]), key=order)[:CASES]
            for kind, order in _ORDERS.items()
        }
        return Scores({"images": sum(images), **metrics}, curves, cases)
