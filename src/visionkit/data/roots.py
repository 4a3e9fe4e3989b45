"""Several folders as one dataset, such as the old data and a newly corrected batch."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from visionkit.data.index import Index, Sample
from visionkit.errors import VisionkitError
from visionkit.media.files import canonical

AnyIndex = TypeVar("AnyIndex", bound=Index[Any])


def as_paths(root: str | Path | Sequence[str | Path]) -> list[Path]:
    return [Path(root)] if isinstance(root, str | os.PathLike) else [Path(str(path)) for path in root]


def read_roots(
    read_dataset: Callable[..., AnyIndex],
    root: str | Path | Sequence[str | Path],
    labels: str | Path | Sequence[str | Path | None] | None = None,
    **options: Any,
) -> AnyIndex:
    """Read each folder by itself, in its own format and with its own splits, and merge them.

    Where there are several, `labels` has an entry for each, and a sample's name starts with its folder.
    """
    roots = as_paths(root)
    if not roots:
        raise VisionkitError("dataset.root is an empty list. Give one folder or more.")
    if labels is None:
        labels = [None] * len(roots)
    elif isinstance(labels, str | os.PathLike):
        labels = [labels]
    if len(labels) != len(roots):
        raise VisionkitError(
            f"dataset.root has {len(roots)} folder(s), but dataset.labels has {len(labels)} path(s). "
            "Give one for each, with null where a folder holds its own labels."
        )
    first, *others = indexes = [read_dataset(path, own, **options) for path, own in zip(roots, labels, strict=True)]
    if not others:
        return first

    folders = [Path(os.path.abspath(index.root)) for index in indexes]  # noqa: PTH100 (links keep their names)
    first.roots = [index.root for index in indexes]
    for index, source in zip(indexes, _short_names(folders), strict=True):
        index.notes = [f"{source}: {note}" for note in index.notes]
        for sample in index.samples:
            sample.source, sample.name = source, f"{source}/{sample.name}"
    for other in others:
        first.merge(other)
    if len({folder.anchor for folder in folders}) == 1:  # Windows drives share no parent
        first.root = Path(os.path.commonpath(folders))
    _drop_superseded(first)
    return first


def _short_names(folders: list[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart, so that moving the data renames no sample.

    >>> _short_names([Path("/a/old"), Path("/a/runs/1/labelled"), Path("/a/runs/2/labelled")])
    ['old', '1/labelled', '2/labelled']
    """
    names = []
    for folder in folders:
        length = 1
        while any(other != folder and other.parts[-length:] == folder.parts[-length:] for other in folders):
            length += 1
        names.append("/".join(folder.parts[1:][-length:]))
    return names


def _drop_superseded(index: Index[Any]) -> None:
    """A file that a later folder holds again, under the same name, was labelled again. It keeps its first split."""
    namesakes: dict[tuple[str, bytes], list[Sample]] = defaultdict(list)
    superseded = set()
    for sample in index.samples:
        earlier = namesakes[canonical(sample.path.name), sample.fingerprint]
        for old in earlier:
            elsewhere = old.source != sample.source or old.name == sample.name
            if elsewhere and filecmp.cmp(old.path, sample.path, shallow=False):
                sample.split = old.split or sample.split
                superseded.add(id(old))
        earlier.append(sample)
    if superseded:
        index.samples = [sample for sample in index.samples if id(sample) not in superseded]
        index.notes.append(f"{len(superseded)} images are in two folders. The later folder's labels are used.")
