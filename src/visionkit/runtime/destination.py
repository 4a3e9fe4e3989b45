"""Where one call of `predict` writes, and under which names."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from visionkit.errors import FileError
from visionkit.media.files import canonical
from visionkit.runtime.pipeline import Result

SHOWN = 120  # pictures in a report, which bounds its size and the memory that it takes
_LONGEST_STEM = 250  # bytes: file systems allow 255, and the suffix needs room


@dataclass
class Destination:
    """`sources` are the input files, and `groups` their clips or animals, both by the results' names.

    `pictures` is whether to write more than the bare results. `labels` is a format in which to write them as labels.
    `total` is how an animal's clips add up, and `model` the name to report.

    The rest fills as the results go by: `notes` for the report, and by name the inputs that are `unread`, wholly or in
    part, and those whose outputs are `unwritten`.
    """

    folder: Path
    sources: Mapping[str, Path]
    groups: Mapping[str, str]
    pictures: bool = True
    labels: str | None = None
    total: str = "max"
    model: str = ""
    notes: list[str] = field(default_factory=list)
    unread: dict[str, FileError] = field(default_factory=dict)
    unwritten: dict[str, FileError] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.stems = output_stems(self.sources)

    def stem(self, result: Result) -> str:
        """A relative path that is this result's own. A clip's frames lie in a folder."""
        return self.stems[result.name] + ("" if result.frame is None else f"/{result.frame:06}")

    def picture(self, name: str, suffix: str) -> Path:
        return self.folder / "pictures" / f"{self.stems[name]}{suffix}"

    @property
    def failures(self) -> list[str]:
        return sorted(map(str, [*self.unread.values(), *self.unwritten.values()]))

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Write some of one input's files. A failure is noted, and costs neither the other files nor the tables."""
        try:
            yield
        except FileError as error:
            self.unwritten.setdefault(name, FileError(error.file, error.reason))


def output_stems(names: Iterable[str]) -> dict[str, str]:
    """A distinct relative path for each file's outputs, also on file systems that ignore case.

    >>> output_stems(["a/1.png", "b/1.png", "a/1.jpg"])
    {'a/1.png': 'a/1.png', 'b/1.png': 'b/1', 'a/1.jpg': 'a/1.jpg'}
    """
    short = {name: str(PurePosixPath(name).with_suffix("")) for name in names}
    taken = {canonical(str(folder)) for name in short for folder in PurePosixPath(name).parents}
    uses, stems = Counter(map(canonical, short.values())), {}
    for name, stem in short.items():
        stem = (stem if uses[canonical(stem)] == 1 and canonical(stem) not in taken else name).replace("../", "")
        stem, repeats = _shortened(stem, _LONGEST_STEM), 0
        while canonical(stem) in taken:
            repeats += 1
            stem = _shortened(stem.removesuffix(f"_{repeats - 1}"), _LONGEST_STEM - 8) + f"_{repeats}"
        taken.add(canonical(stem))
        stems[name] = stem
    return stems


def _shortened(stem: str, size: int) -> str:
    while len(os.fsencode(stem.rpartition("/")[2])) > size:
        stem = stem[:-1]
    return stem
