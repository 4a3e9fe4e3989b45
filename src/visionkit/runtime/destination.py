"""Where one call of `predict` writes, and under which names."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from visionkit.media.files import canonical
from visionkit.runtime.pipeline import Result

SHOWN = 120  # pictures in a report, which bounds its size and the memory that it takes


@dataclass
class Destination:
    """`sources` are the input files, and `groups` their clips or animals, both by the results' names.

    `pictures` is whether to write more than the bare results. `labels` is a format in which to write them as labels.
    """

    folder: Path
    sources: Mapping[str, Path]
    groups: Mapping[str, str]
    pictures: bool = True
    labels: str | None = None

    def __post_init__(self) -> None:
        self.stems = output_stems(self.sources)

    def stem(self, result: Result) -> str:
        """A relative path that is this result's own. A clip's frames lie in a folder."""
        return self.stems[result.name] + ("" if result.frame is None else f"/{result.frame:06}")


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
        while canonical(stem) in taken:
            stem += "_"
        taken.add(canonical(stem))
        stems[name] = stem
    return stems
