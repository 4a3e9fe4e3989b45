"""A dataset as read from disk. Nothing is cached between runs, and nothing is written beside the data."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
from rich.console import Console

from visionkit.data.duplicates import fingerprint
from visionkit.data.names import SPLITS, parts
from visionkit.data.problems import Problems
from visionkit.errors import VisionkitError
from visionkit.media.files import existing, named_files
from visionkit.media.images import Header, read_header, read_image, read_thumbnail
from visionkit.media.memory import Budget
from visionkit.progress import progress_bar
from visionkit.reports.datasets import show_data

MAX_IMAGES = 500_000
UNREAD_SUFFIXES = {".dcm", ".dng", ".exr", ".heic", ".heif", ".jxl", ".psd"}
_CHUNK = 64


@dataclass
class Sample:
    """One image. `name` is its path below the root, and `subset` the benchmark set that it is scored with.

    In a dataset of several roots, `source` names the sample's own, and `name` starts with it.
    """

    path: Path
    name: str
    split: str | None = None
    subset: str = ""
    group: str = ""
    header: Header = field(default=Header((0, 0)))
    fingerprint: bytes = b""
    named_group: str = field(default="", kw_only=True)  # what the name says; `group` also joins near-duplicates
    source: str = field(default="", kw_only=True)

    @property
    def contents(self) -> frozenset[str]:
        """The classes that the image shows, by which splits are stratified."""
        return frozenset()

    @property
    def local_name(self) -> str:
        """The path below the sample's own root."""
        return self.name.removeprefix(f"{self.source}/")


S = TypeVar("S", bound=Sample)


@dataclass(repr=False)
class Index(Generic[S]):
    """The samples, what is wrong with them, and `notes`: sentences on how the folder was understood.

    A dataset that was merged from several `roots` has their common parent as its `root`.
    """

    root: Path
    samples: list[S] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    notes: list[str] = field(default_factory=list)
    roots: list[Path] = field(default_factory=list, kw_only=True)

    @property
    def location(self) -> str:
        """The root or roots, for messages."""
        return " + ".join(map(str, self.roots or [self.root]))

    def merge(self, other: Self) -> None:
        """Take in the samples of another root."""
        self.samples += other.samples
        self.problems.extend(other.problems)
        self.notes += other.notes
        self.refuse_too_many(len(self.samples))

    def split(self, name: str) -> list[S]:
        return [sample for sample in self.samples if sample.split == name]

    @property
    def splits(self) -> dict[str, list[S]]:
        """The splits that have samples. If there is none, "all"."""
        return {name: own for name in SPLITS if (own := self.split(name))} or (
            {"all": self.samples} if self.samples else {}
        )

    def spread(self, count: int) -> list[S]:
        """Samples to show: taken in turn from each folder, at random within it."""
        turns: Counter[str] = Counter()
        ranked: list[tuple[int, int, int]] = []
        for position in np.random.default_rng(0).permutation(len(self.samples)):
            folder = parts(self.samples[position].name)[0]
            turns[folder] += 1
            ranked.append((turns[folder], len(ranked), position))
        return [self.samples[position] for position in sorted(entry[2] for entry in sorted(ranked)[:count])]

    def adapt(self, pipeline: Any) -> None:
        """Make the labels fit a trained model's pipeline, or refuse."""

    def describe(self) -> tuple[dict[str, Any], dict[str, list[dict[str, Any]]]]:
        """Entries for `check`'s summary.json, and tables by title."""
        return {}, {}

    def draw(self, sample: S) -> np.ndarray:
        """An RGB picture of a sample with its labels."""
        return read_image(sample.path)

    def _repr_html_(self) -> str:
        return show_data(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.samples)} images in {self.location})"

    def refuse_too_many(self, images: int) -> None:
        if images > MAX_IMAGES:
            raise VisionkitError(f"{self.location} holds {images:,} images. The limit is {MAX_IMAGES:,}.")

    def warn_of_unread(self, files: dict[str, Path]) -> None:
        """Say so if there are pictures of a kind that cannot be read."""
        for suffix in sorted({parts(name)[2] for name in files} & UNREAD_SUFFIXES):
            self.problems.warn(self.root, f"holds {suffix} files, which are not read. Convert them to PNG to use them")

    def scan(self, also: Callable[[S], None] | None = None) -> None:
        """Decode and fingerprint each image, and run `also` on it. A sample that fails is recorded and dropped."""
        budget = Budget()

        def read(chunk: Sequence[S]) -> tuple[list[S], Problems]:
            good, problems = [], Problems()
            for sample in chunk:
                with problems.collect():
                    sample.header = read_header(sample.path)
                    with budget.reserve(sample.header.decoded_bytes):
                        sample.fingerprint = fingerprint(read_thumbnail(sample.path, sample.header))
                        if also:
                            also(sample)
                    good.append(sample)
            return good, problems

        chunks = [self.samples[start : start + _CHUNK] for start in range(0, len(self.samples), _CHUNK)]
        self.samples = []
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 8))
        try:
            with progress_bar(Console(stderr=True)) as bar:
                for good, problems in bar.track(pool.map(read, chunks), len(chunks), description="Reading images"):
                    self.samples += good
                    self.problems.extend(problems)
        finally:
            pool.shutdown(cancel_futures=True)


def label_files(root: Path, files: dict[str, Path], labels: str | Path | None) -> dict[str, Path]:
    """The files in which to look for labels, by relative path: those under `labels`, or else the root's `files`."""
    if labels is None:
        return files
    path = existing(labels).absolute()
    inside = path.is_relative_to(root.absolute())
    prefix = path.relative_to(root.absolute()).as_posix() if inside else path.name
    if path.is_file():
        return {prefix: path}
    return {f"{prefix}/{name}".removeprefix("./"): file for name, file in named_files(path).items()}
