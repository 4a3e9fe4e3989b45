"""Folders of masks. A connected region is one object, unless an instance mask says which regions belong together."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import cv2
import numpy as np

from visionkit.data.matching import Matcher
from visionkit.data.names import parts, place, words
from visionkit.data.problems import Problems
from visionkit.detection.data.formats.labels import IGNORED, UNNAMED, Box, ImageLabels, Labels, blame, class_name
from visionkit.errors import FileError
from visionkit.media.files import canonical
from visionkit.media.masks import FOREGROUND, colour_value, palette_colour, read_regions
from visionkit.media.text import read_lines

SPECK = 4  # pixels: a region up to this size is a slip of the brush
_KINDS = {
    **dict.fromkeys(("class", "classes", "semantic", "semantics", "category"), "class"),
    **dict.fromkeys(("object", "objects", "instance", "instances", "inst"), "instance"),
}
_FILLERS = {"id", "ids", "map", "maps", "npy", "png", "raw"}
_MAP_ROW = re.compile(
    r"([^:]+):(?: *(\d+) *, *(\d+) *, *(\d+) *)?(?::[^:]*){0,2}|([\w .-]+)"
)  # name:colour:parts:actions
_DRAWINGS = {"visualization", "visualisation", "viz", "overlay", "overlays"}


def mask_kind(name: str) -> str | None:
    """Whether a picture's folder says that it is a "class" or an "instance" mask, or only a "drawing" of one.

    >>> mask_kind("SegmentationObject/1.png"), mask_kind("masks/semantic/1.png"), mask_kind("masks/sac/1.png")
    ('instance', 'class', None)
    """
    for folder in place(parts(name)[0]).names:
        own = set(words(folder)) - _FILLERS
        if own & _DRAWINGS and own <= _DRAWINGS | _KINDS.keys():
            return "drawing"
        if len(own) == 1 and (kind := _KINDS.get(own.pop())):
            return kind
    return None


def read_masks(files: dict[str, Path], nearby: Iterable[Path], images: Matcher, problems: Problems) -> Labels:
    """The classes are named by a label map `nearby`, or by folders such as masks/sac that no image lies in."""
    names = _read_label_map(nearby)
    folders = {name: "_".join(x for x in place(parts(name)[0]).names if x not in images.folder_names) for name in files}
    by_folder = len(set(folders.values())) > 1 and all(folders.values()) and not all(map(mask_kind, files))
    labels = Labels()
    if not by_folder:
        classes = dict.fromkeys(name for name in names.values() if name) or [UNNAMED]
        labels.classes = {name: id_ for id_, name in enumerate(classes)}

    masks: dict[str, dict[str | None, list[str]]] = defaultdict(lambda: defaultdict(list))  # by image and kind
    for name in sorted(files, key=lambda name: parts(name)[2] == ".npy"):
        image = next(iter(images.candidates(name)), name)
        masks[image][None if by_folder else mask_kind(name)].append(name)
    for own in masks.values():
        # A tool may save one mask both as a picture and as an array, and a plain mask beside the instances.
        class_masks = own["class"][:1] or own[None]
        for name in own["instance"][:1] or class_masks:
            with problems.collect():
                if own["instance"]:
                    class_file = files[class_masks[0]] if class_masks and names else None
                    entry = _read_instances(name, files[name], class_file, names, problems)
                else:
                    entry = _read_classes(name, files[name], {} if by_folder else names, problems)
                if by_folder:
                    entry.boxes = [box._replace(name=folders[name]) for box in entry.boxes]
                labels.entries.append(entry)
    return labels


def _read_classes(name: str, file: Path, names: dict[int, str], problems: Problems) -> ImageLabels:
    values = _read_objects(file, names)
    entry = ImageLabels(file, [name], size_wh=values.shape[::-1])
    for value, left, top, region in _regions(values):
        entry.boxes += _boxes(_name_of(value, names, file), region, left, top, True, file, problems)
    return entry


def _read_instances(
    name: str, file: Path, class_file: Path | None, names: dict[int, str], problems: Problems
) -> ImageLabels:
    instances = _read_objects(file, {})
    classes = _read_objects(class_file, names) if class_file else np.zeros_like(instances)
    if classes.shape != instances.shape:
        raise FileError(file, f"differs in size from its class mask, {class_file}")
    entry = ImageLabels(file, [name], size_wh=instances.shape[::-1])
    for value, left, top, region in _regions(instances):
        under = classes[top : top + region.shape[0], left : left + region.shape[1]][region]
        found, counts = np.unique(under[under != 0], return_counts=True)
        if len(found) or not class_file:  # what is void in the class mask is no object
            own = _name_of(int(found[counts.argmax()]) if class_file else FOREGROUND, names, class_file or file)
            binary = value == FOREGROUND and not instances[instances != value].any()
            entry.boxes += _boxes(own, region, left, top, binary, file, problems)
    return entry


def _read_objects(file: Path, names: dict[int, str]) -> np.ndarray:
    values = read_regions(file, known=names)
    if backgrounds := [value for value, name in names.items() if not name]:
        values = np.where(np.isin(values, backgrounds), 0, values)
    if values[[0, -1]].all() and values[:, [0, -1]].all():
        raise FileError(file, "is foreground along its whole border. Objects must be bright on black")
    return values


def _name_of(value: int, names: dict[int, str], file: Path) -> str:
    classes = set(names.values()) - {""} or {UNNAMED}
    if value in names:
        return names[value]
    if len(classes) > 1:
        raise FileError(file, f"has a colour or value ({value}) that is none of the label map's classes")
    return classes.pop()


def _regions(values: np.ndarray) -> Iterator[tuple[int, int, int, np.ndarray]]:
    """Each value but 0, with the left and top of the box around its pixels, and (h, w) bool of those in the box."""
    from scipy.ndimage import find_objects

    distinct = np.union1d(values[values != 0], [0])
    for value, (rows, columns) in zip(distinct[1:], find_objects(distinct.searchsorted(values)), strict=True):
        yield int(value), columns.start, rows.start, values[rows, columns] == value


def _boxes(
    name: str, region: np.ndarray, left: int, top: int, apart: bool, file: Path, problems: Problems
) -> list[Box]:
    """A box for each connected part of a region if they stand `apart`, and otherwise one around them all."""
    stats = cv2.connectedComponentsWithStats(region.view(np.uint8))[2][1:]
    if (stats[:, 4] <= SPECK).any():
        problems.warn(file, f"specks of up to {SPECK} pixels are left out")
    stats = stats[stats[:, 4] > SPECK]
    corners = np.hstack([stats[:, :2], stats[:, :2] + stats[:, 2:4]]) + (left, top) * 2
    if len(corners) and not apart:
        corners = np.hstack([corners[:, :2].min(0), corners[:, 2:].max(0)])[None]
    return [Box(name, tuple(own)) for own in corners.tolist()]


def _read_label_map(files: Iterable[Path]) -> dict[int, str]:
    """The class of each mask value, or "" for background, from CVAT's labelmap.txt or LabelMe's class_names.txt.

    A mask may hold a class's position in the list, or its colour.
    """
    file = next((file for file in files if canonical(file.name) in ("labelmap.txt", "class_names.txt")), None)
    if file is None:
        return {}
    rows = []
    for line, text in read_lines(file):
        if not text.startswith(("#", "__ignore__")):
            with blame(file, line):
                rows.append(_read_map_row(text) if canonical(file.stem) == "labelmap" else (class_name(text), None))
    rows = [("" if canonical(name) in ("background", *IGNORED) else name, colour) for name, colour in rows]
    numbered = list(enumerate(rows, 1 if rows and rows[0][0] else 0))  # 0 is background, listed or not
    by_colour = {colour_value(*(colour or palette_colour(position))): name for position, (name, colour) in numbered}
    return {position: name for position, (name, _) in numbered} | by_colour


def _read_map_row(text: str) -> tuple[str, list[int] | None]:
    if not (match := _MAP_ROW.fullmatch(text)):
        raise ValueError("expected a name and its colour, as in sac:128,0,0::")
    return class_name(match[1] or match[5]), [int(channel) for channel in match.group(2, 3, 4)] if match[2] else None
