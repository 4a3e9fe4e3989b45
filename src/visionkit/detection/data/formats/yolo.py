"""YOLO: a text file per image, with class names in a data.yaml or a list of names."""

from collections.abc import Iterable
from pathlib import Path

from visionkit.data.problems import Problems
from visionkit.detection.data.formats.description import Description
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
from visionkit.media.text import read_lines

NAME_LISTS = ("classes.txt", "_classes.txt", "_darknet.labels", "labels.txt", "names.txt")


def read_names(files: Iterable[Path], description: Description | None) -> dict[int, str]:
    """Class ids and their names, from the data.yaml or else from a list of names."""
    if description:
        file, names = description.file, description.content["names"]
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
    labels = Labels()
    labels.declare({name: id_ for id_, name in names.items()})
    for name, file in files.items():
        entry = ImageLabels(file, [name], size_wh=(1, 1))
        with problems.collect():
            for line, text in read_lines(file):
                if not text.startswith("#"):
                    try:
                        entry.boxes.append(_read_box(text, names, keypoints, line))
                    except ValueError as error:
                        problems.error(file, str(error), line)
        labels.add([entry])
    return labels


def is_scored(file: Path) -> bool:
    """Whether each row has a sixth value, as a detector's confidence."""
    return {len(text.split()) for _, text in read_lines(file)} == {6}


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
        raise ValueError("these look like pixels, but YOLO coordinates are fractions of the image's size, from 0 to 1")
    if class_id not in names:
        raise ValueError(f"class {class_id:g} has no name among the {len(names)} that are listed")
    return Box(names[int(class_id)], corners, line)
