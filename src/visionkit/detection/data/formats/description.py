"""A data.yaml: the class names, and where each split lies."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from visionkit.data.index import Index, S
from visionkit.data.lists import LIST_NAMES, apply_lists
from visionkit.data.problems import Problems
from visionkit.errors import FileError
from visionkit.media.files import IMAGE_SUFFIXES, canonical, named_files
from visionkit.media.text import read_yaml


class Description(NamedTuple):
    file: Path
    content: dict[str, Any]

    @property
    def base(self) -> str:
        """The folder that the splits are relative to."""
        return str(self.content.get("path", "")).replace("\\", "/")


def find_description(files: Iterable[Path]) -> Description | None:
    """The data.yaml among the files, under any name."""
    yamls = [file for file in files if file.suffix.lower() in (".yaml", ".yml")]
    yamls = [file for file in yamls if canonical(file.stem) == "data"] or yamls
    found = [Description(file, read) for file in yamls if isinstance(read := read_yaml(file), dict) and "names" in read]
    for file, content in found[1:]:
        if content != found[0].content:
            raise FileError(file, f"describes the data differently from {found[0].file}. Give one as dataset.root=FILE")
    return found[0] if found else None


def locate_splits(description: Description, root: Path | None, problems: Problems) -> dict[Path, str]:
    """The split of each folder, list and image that is named, by absolute path.

    A `path` that exists is followed. But a folder that the user gave as the `root` may be a copy, so it comes first.
    """
    file, content = description
    home, given = _absolute(file.parent), dict[Path, str]()
    for key, split in LIST_NAMES.items():
        entries = content.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if entry in ("null", "~", "None"):
                continue
            steps = Path(description.base, str(entry).replace("\\", "/")).expanduser()
            stated = next((own for start in (home, Path()) if os.path.exists(own := _absolute(start / steps))), None)  # noqa: PTH110
            beside = _find_beside(home, steps)
            followed = description.base and stated == _absolute(home / steps)
            path: Path | None
            if followed and stated and (root is None or stated.is_relative_to(_absolute(root))):
                path = stated
            elif not (path := beside or stated):
                problems.warn(file, f"{key}: '{str(entry)[:200]}' was not found in {file.parent}")
                continue
            if followed and beside and stated and not beside.samefile(stated):
                problems.warn(file, f"{key}: both {stated} and {beside} exist. {path} is used")
            if given.setdefault(path, split) != split:
                problems.warn(file, f"{key} is the same as {given[path]}, so it is not used as a split")
    return given


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links keep their names)


def _find_beside(folder: Path, path: Path) -> Path | None:
    """The longest end of a path, perhaps from another machine, that exists in `folder`."""
    steps = [step for step in path.parts if step not in (path.anchor, "..")]
    splits = [position for position, step in enumerate(steps) if canonical(step) in LIST_NAMES]
    ends = (folder.joinpath(*steps[start:]) for start in range(splits[-1] + 1 if splits else len(steps)))
    return next((end for end in ends if os.path.exists(end)), None) if steps else folder  # noqa: PTH110


def described_files(description: Description, splits: Iterable[Path]) -> tuple[Path, dict[str, Path]]:
    """The folder that holds the `splits`, and by relative path the files in it that may belong to them."""
    home, paths = description.file.parent, list(splits)
    for folder in (_absolute(home / Path(description.base).expanduser()), _absolute(home)):
        if os.path.isdir(folder) and all(path.is_relative_to(folder) for path in paths):  # noqa: PTH112
            root = home if folder == _absolute(home) else folder
            return root, named_files(root)
    folders = sorted({_with_labels(path if path.is_dir() else path.parent) for path in paths})
    root = Path(os.path.commonpath(folders))
    return root, {file.relative_to(root).as_posix(): file for own in folders for file in named_files(own).values()}


def _with_labels(folder: Path) -> Path:
    """YOLO's labels lie beside the folder named `images`, if there is one."""
    return next((above.parent for above in (folder, *folder.parents) if above.name == "images"), folder)


def apply_splits(index: Index[S], description: Description, given: dict[Path, str]) -> None:
    """Set the splits that are `given`. Where the description is silent or wrong, the folders' names hold."""
    home = _absolute(description.file.parent)
    home = home if any(path.is_relative_to(home) for path in given) else _absolute(index.root)
    lists = {
        path: split for path, split in given.items() if path.suffix.lower() not in IMAGE_SUFFIXES and path.is_file()
    }
    folders: dict[Path, tuple[Path, str | None]] = {}
    named = set(given.values())
    for sample in index.samples:
        if (parent := sample.path.parent) not in folders:
            folder = _absolute(parent)
            inside = next((given[above] for above in (folder, *folder.parents) if above in given), None)
            overruled = sample.split in named and folder.is_relative_to(home)
            folders[parent] = folder, inside or (None if overruled else sample.split)
        folder, split = folders[parent]
        sample.split = given.get(folder / sample.path.name, split)
    apply_lists(index, [(split, "", path) for path, split in lists.items()])
