"""YOLO: a text file per image, with class names and perhaps splits in a data.yaml or a list of names."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from visionkit.data.index import Index, S
from visionkit.data.lists import LIST_NAMES, apply_lists
from visionkit.data.problems import Problems
from visionkit.detection.data.formats.labels import (
    Box,
    Corners,
    ImageLabels,
    Labels,
    blame,
    class_name,
    enclose,
    number,
)
from visionkit.errors import FileError
from visionkit.media.files import canonical
from visionkit.media.text import read_lines, read_yaml

NAME_LISTS = ("classes.txt", "_classes.txt", "_darknet.labels", "labels.txt", "names.txt")


def find_description(files: Iterable[Path]) -> tuple[Path, dict[str, Any]] | None:
    """The data.yaml among the files, under any name, and its contents."""
    yamls = [file for file in files if file.suffix.lower() in (".yaml", ".yml")]
    yamls = [file for file in yamls if canonical(file.stem) == "data"] or yamls
    found = [(file, read) for file in yamls if isinstance(read := read_yaml(file), dict) and "names" in read]
    for file, content in found[1:]:
        if content != found[0][1]:
            raise FileError(file, f"describes the data differently from {found[0][0]}. Give one as dataset.root=FILE")
    return found[0] if found else None


def read_names(files: Iterable[Path], description: tuple[Path, dict[str, Any]] | None) -> dict[int, str]:
    """Class ids and their names, from the data.yaml or else from a list of names."""
    if description:
        file, names = description[0], description[1]["names"]
        with blame(file, item="names"):
            if not isinstance(names, list | dict):
                raise ValueError("expected a list such as [sac], or a mapping such as {0: sac}")
            pairs = names.items() if isinstance(names, dict) else enumerate(names)
            return _distinct(file, {int(key): class_name(name) for key, name in pairs})
    lists = [file for file in files if canonical(file.name) in NAME_LISTS or file.suffix.lower() == ".names"]
    found = [_read_name_list(file) for file in lists]
    for file, names in zip(lists, found, strict=True):
        if names != found[0]:
            raise FileError(file, f"names the classes differently from {lists[0]}. Make the two agree")
    return found[0] if found else {}


def _read_name_list(file: Path) -> dict[int, str]:
    lines = read_lines(file)
    for position, (line, _) in enumerate(lines):
        if line != position + 1:
            raise FileError(file, "has a blank line among its names, which leaves their ids in doubt", position + 1)
    return _distinct(file, {line - 1: class_name(name) for line, name in lines})


def _distinct(file: Path, names: dict[int, str]) -> dict[int, str]:
    if len(set(names.values())) < len(names):
        raise FileError(file, "gives two classes the same name")
    return dict(sorted(names.items()))


def read_yolo(files: dict[str, Path], names: dict[int, str], keypoints: bool, problems: Problems) -> Labels:
    labels = Labels(classes={name: id_ for id_, name in names.items()})
    for name, file in files.items():
        entry = ImageLabels(file, [name], size_wh=(1, 1))
        labels.entries.append(entry)
        with problems.collect():
            for line, text in read_lines(file):
                if not text.startswith("#"):
                    with problems.collect(), blame(file, line):
                        entry.boxes.append(_read_box(text, names, keypoints, line))
    return labels


def _read_box(text: str, names: dict[int, str], keypoints: bool, line: int) -> Box:
    fields = text.split()
    if len(fields) == 1 and ("," in text or ";" in text):
        raise ValueError("the values must be separated by spaces or tabs, not by commas or semicolons")
    class_id, *values = map(number, fields[:5] if keypoints else fields)
    corners: Corners
    if len(values) == 4:
        x, y, width, height = values
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) >= 6 and len(values) % 2 == 0:
        corners = enclose(zip(values[::2], values[1::2], strict=True))
    else:
        raise ValueError(f"expected a class and 4 numbers, or a class and a polygon, but found {len(fields)} values")
    if max(map(abs, values)) > 1.5:  # a box may reach a little past the edge
        raise ValueError("these look like pixels, but YOLO coordinates are shares of the image's size, from 0 to 1")
    if class_id not in names:
        raise ValueError(f"class {class_id:g} has no name among the {len(names)} that are listed")
    return Box(names[int(class_id)], corners, line)


def find_root(file: Path) -> Path:
    """The folder that a data.yaml describes: its own, unless the data lies only under its `path`."""
    content = read_yaml(file)
    if not isinstance(content, dict):
        return file.parent
    base, elsewhere = str(content.get("path", "")), file.parent / str(content.get("path", ""))
    beside = any(_locate(file.parent, base, content.get(key)) for key in LIST_NAMES)
    return elsewhere.resolve() if not beside and elsewhere.is_dir() else file.parent


def apply_description(index: Index[S], file: Path, content: dict[str, Any]) -> None:
    """Set the splits that a data.yaml gives, as folders or as lists. Where it is silent or wrong, folder names hold."""
    home = file.parent if file.parent.is_relative_to(index.root) and find_root(file) == file.parent else index.root
    given: dict[Path, str] = {}
    for key, split in LIST_NAMES.items():
        entries = content.get(key) or []
        for entry in entries if isinstance(entries, list) else [entries]:
            if entry in ("null", "~", "None"):
                continue
            if not (path := _locate(home, str(content.get("path", "")), entry)):
                index.problems.warn(file, f"{key}: '{str(entry)[:200]}' was not found in {home}")
            elif given.setdefault(path, split) != split:
                index.problems.warn(file, f"{key} is the same as {given[path]}, so it is not used as a split")
    folders = {path: split for path, split in given.items() if path.is_dir()}
    splits: dict[Path, str | None] = {}
    for sample in index.samples:
        if (folder := sample.path.parent) not in splits:
            inside = next((folders[above] for above in (folder, *folder.parents) if above in folders), None)
            overruled = sample.split in given.values() and folder.is_relative_to(home)
            splits[folder] = inside or (None if overruled else sample.split)
        sample.split = splits[folder]
    apply_lists(index, [(split, "", path) for path, split in given.items() if path.is_file()])


def _locate(folder: Path, base: str, entry: Any) -> Path | None:
    """The longest end of a path, perhaps from another machine, that exists beside the data.yaml."""
    if not isinstance(entry, str):
        return None
    if entry.strip("./") == "":
        return folder
    steps = [step for step in f"{base}/{entry}".replace("\\", "/").split("/") if step not in ("", ".", "..")]
    splits = [position for position, step in enumerate(steps) if canonical(step) in LIST_NAMES]
    ends = (folder.joinpath(*steps[start:]) for start in range(splits[-1] + 1 if splits else len(steps)))
    return next((path for path in ends if path.exists()), None)
