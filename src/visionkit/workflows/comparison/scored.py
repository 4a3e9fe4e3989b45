"""A run's scores on one test set, as read from its folder."""

import base64
import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from zipfile import BadZipFile

import cv2
import numpy as np

from visionkit.data.duplicates import NEAR
from visionkit.data.names import parts, place, strip_role
from visionkit.data.sets import set_title
from visionkit.errors import FileError
from visionkit.media.files import existing
from visionkit.reports.intervals import Arrays, Statistic, number_groups
from visionkit.tasks import get_task
from visionkit.workflows.results import STATISTICS, data_root
from visionkit.workflows.runs import Run

_ALIKE = 24  # grey levels, by which two thumbnails of one picture differ at most


@dataclass(eq=False)
class Scored:
    """`examples` are a few images' small panels, by stem. A run of an older version has no `arrays`.

    The pooled scores of a cross-validation have their `folds`.
    """

    run: Run
    config: Mapping[str, Any]
    title: str
    metrics: dict[str, Any]
    curves: dict[str, dict[str, Any]]
    examples: dict[str, dict[str, str]]
    arrays: Arrays
    folds: list["Scored"] = field(default_factory=list)

    @property
    def parts(self) -> list["Scored"]:
        return self.folds or [self]

    @property
    def scores(self) -> dict[str, float]:
        counts = ("split", "images", "groups", "animals", "left_out", "intervals")
        return {key: value for key, value in self.metrics.items() if key not in counts}

    @cached_property
    def stems(self) -> np.ndarray:
        return np.array([stem_of(name) for name in self.arrays["name"].tolist()])

    @cached_property
    def order(self) -> np.ndarray:
        """The images in an order that does not depend on where they lay, or on whether a mask named them."""
        folders = ["/".join(place(parts(name)[0]).names) for name in self.arrays["name"].tolist()]
        return np.lexsort((np.array(folders), self.stems))

    def statistic(self, groups: np.ndarray) -> Statistic:
        """`groups` numbers the images' groups in `order`."""
        return get_task(self.config["task"]).statistic(self.arrays, groups[self.order.argsort()])

    def same_images(self, other: "Scored") -> bool:
        """Whether both scored the same pictures against the same labels. Equal names alone do not say so."""
        if self.metrics["images"] != other.metrics["images"]:
            return False
        if not (self.arrays and other.arrays):
            return self._same_examples(other)
        if not np.array_equal(self.stems[self.order], other.stems[other.order]):
            return False
        labels, pictures = (
            [own.arrays[key][own.order] for own in (self, other)] for key in ("signature", "fingerprint")
        )
        distances = ((int(a, 16) ^ int(b, 16)).bit_count() for a, b in zip(*pictures, strict=True) if a and b)
        return np.allclose(labels[0], labels[1], rtol=0, atol=0.3) and max(distances, default=0) <= NEAR

    def _same_examples(self, other: "Scored") -> bool:
        """The examples are chosen by their names, so the same images have the same ones."""
        if self.examples.keys() != other.examples.keys():
            return False
        pairs = [(own.get("truth"), other.examples[stem].get("truth")) for stem, own in self.examples.items()]
        alike = all(np.abs(_thumbnail(a) - _thumbnail(b)).max() <= _ALIKE for a, b in pairs if a and b)
        return alike and (bool(pairs) or self.title == other.title)

    def repeats(self, other: "Scored") -> bool:
        """Whether this only scores the other's files again, which makes no second seed."""
        sources = [(own.config.get("predictions"), own.config.get("weights")) for own in (self, other)]
        same_files = self.config["command"] != "train" and sources[0] == sources[1]
        return same_files and self.title == other.title and self.scores == other.scores


def stem_of(name: str) -> str:
    return strip_role(parts(name)[1])[0]


def decode(picture: str) -> np.ndarray:
    """The RGB pixels of an embedded picture."""
    pixels: Any = cv2.imdecode(np.frombuffer(base64.b64decode(picture), np.uint8), cv2.IMREAD_COLOR)
    return pixels[..., ::-1]


def _thumbnail(picture: str) -> np.ndarray:
    return cv2.resize(decode(picture).mean(2), (12, 12), interpolation=cv2.INTER_AREA)


def read_scored(run: Run, config: Mapping[str, Any]) -> list[Scored]:
    """Each set of a finished run."""
    try:
        metrics, details = run.metrics, json.loads(existing(run.dir / "details.json").read_bytes())
        arrays: dict[int, Arrays] = defaultdict(dict)
        if (run.dir / STATISTICS).exists():
            with np.load(run.dir / STATISTICS) as file:
                for key, array in file.items():
                    position, _, name = key.partition("/")
                    arrays[int(position)][name] = array
    except (ValueError, EOFError, BadZipFile) as error:
        raise FileError(run.dir, f"holds damaged results: {error}") from error
    found = []
    for at, (name, scores) in enumerate(metrics.get("sets", {"": metrics}).items()):
        own = details.get(name, {})
        title = own.get("title") or name or set_title([], data_root(config))
        examples = {stem_of(image): panels for image, panels in own.get("examples", {}).items()}
        found.append(Scored(run, config, title, scores, own.get("curves", {}), examples, arrays[at]))
    return found


def pool_folds(scored: Sequence[Scored]) -> list[Scored]:
    """Replace the folds of each seed by their out-of-fold scores."""
    plain, rounds, uses = [], defaultdict(list), Counter[tuple[int, int]]()
    for own in scored:
        dataset = own.config.get("dataset", {})
        if own.config["command"] == "train" and dataset.get("folds") and own.arrays:
            uses[key := (own.config["seed"], dataset.get("fold") or 0)] += 1  # a fold may have been run twice
            rounds[own.config["seed"], uses[key]].append(own)
        else:
            plain.append(own)
    return plain + [_pooled(folds) for folds in rounds.values()]


def _pooled(folds: list[Scored]) -> Scored:
    first, sizes = folds[0], [fold.metrics["images"] for fold in folds]
    arrays = {key: np.concatenate([fold.arrays[key] for fold in folds]) for key in first.arrays}
    statistic = get_task(first.config["task"]).statistic(arrays, number_groups(arrays["group"]))
    metrics = {"split": "out-of-fold", "images": sum(sizes), "groups": statistic.groups, **statistic.scores()}
    curves = {
        title: curve | {axis: np.average([f.curves[title][axis] for f in folds], 0, sizes).tolist() for axis in "xy"}
        for title, curve in first.curves.items()
    }
    title = first.title if len({fold.title for fold in folds}) == 1 else set_title([], data_root(first.config))
    return replace(first, title=title, metrics=metrics, curves=curves, arrays=arrays, folds=folds)
