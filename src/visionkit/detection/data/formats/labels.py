"""The one form that every label format is read into."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from visionkit.errors import FileError

Corners = tuple[float, float, float, float]
UNNAMED = "object"  # the class of masks that name none
IGNORED = ("__ignore__", "_background_", "__background__")  # what LabelMe and others call things that are no object
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ufeff]")


class Box(NamedTuple):
    """A labelled object: its class name, its x1, y1, x2, y2, and its line if the format has lines.

    A reader may give a `rotation` in degrees about the centre, and a `group` that the parts of one object share.
    `Labels.add` applies both.
    """

    name: str
    corners: Corners
    line: int | None = None
    crowd: bool = False
    rotation: float = 0
    group: str | int | None = None


@dataclass
class ImageLabels:
    """What `file` says of one image.

    `images` are relative paths that may mean the image, best first. `size_wh` is the size that the boxes refer to,
    where the file states one; (1, 1) stands for fractions of the upright image. `upright` is whether the tool is
    known to draw on the upright image, whatever size it states.
    """

    file: Path
    images: list[str]
    boxes: list[Box] = field(default_factory=list)
    size_wh: tuple[float, float] | None = None
    split: str | None = None
    id: int | str | None = None
    upright: bool = False


@dataclass
class Labels:
    """All that one format holds. `classes` gives the ids of the names that it declares, in their order.

    A `complete` format lists its background images too, so an image that it leaves out is unlabelled.
    """

    entries: list[ImageLabels] = field(default_factory=list)
    classes: dict[str, int] = field(default_factory=dict)
    complete: bool = False

    def declare(self, classes: dict[str, int]) -> None:
        for name, id_ in classes.items():
            if name not in IGNORED:
                self.classes.setdefault(name, id_)

    def add(self, entries: list[ImageLabels]) -> None:
        """Take in the entries of one file, with each object as one plain box."""
        in_fractions = _are_fractions([entry for entry in entries if entry.size_wh != (1, 1)])
        for entry in entries:
            if in_fractions:
                entry.size_wh = entry.size_wh or (1, 1)
                entry.boxes = [scaled(box, *entry.size_wh) for box in entry.boxes]
            if any(box.rotation or box.group is not None or box.name in IGNORED for box in entry.boxes):
                entry.boxes = _join_groups(_unrotated(box) for box in entry.boxes if box.name not in IGNORED)
        self.entries += entries


def _are_fractions(entries: list[ImageLabels]) -> bool:
    """Whether boxes that should be in pixels all lie within the first one."""
    values = [value for entry in entries for box in entry.boxes for value in box.corners]
    if not any(value % 1 for value in values) or max(values) > 1.5:
        return False
    if max(values) > 1.02:
        reason = "has boxes under 2 pixels that do not fit the image as fractions either. Are x and y their centres?"
        raise FileError(entries[0].file, reason)
    return True


def scaled(box: Box, across: float, down: float) -> Box:
    x1, y1, x2, y2 = box.corners
    return Box(box.name, (x1 * across, y1 * down, x2 * across, y2 * down), *box[2:])


def _unrotated(box: Box) -> Box:
    if not box.rotation:
        return box
    x1, y1, x2, y2 = box.corners
    cos, sin = abs(math.cos(math.radians(box.rotation))), abs(math.sin(math.radians(box.rotation)))
    x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
    across, down = a * cos + b * sin, a * sin + b * cos
    return box._replace(corners=(x - across, y - down, x + across, y + down), rotation=0)


def _join_groups(boxes: Iterable[Box]) -> list[Box]:
    """Shapes of different classes stay apart, even in one group."""
    objects: dict[object, Box] = {}
    for position, box in enumerate(boxes):
        key = position if box.group is None else (box.name, str(box.group))
        if first := objects.get(key):
            box = first._replace(corners=enclose(x.corners[i : i + 2] for x in (first, box) for i in (0, 2)))
        objects[key] = box
    return list(objects.values())


def number(value: Any) -> float:
    """A finite number from text or JSON."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        hint = " (write decimals with a point)" if "," in str(value) else ""
        raise ValueError(f"{str(value)[:40]!r} is not a number{hint}" if value else "a number is missing") from None
    if not math.isfinite(result):
        raise ValueError(f"{value!r} is not a finite number")
    return result


def class_name(value: Any) -> str:
    """The name without the differences that cannot be seen: spacing, control characters and decomposed letters."""
    text = unicodedata.normalize("NFC", str(value)) if isinstance(value, str | int) else ""
    if not (name := " ".join(_CONTROL.sub(" ", text).split())):
        raise ValueError("an object has no class name")
    return name


def enclose(points: Iterable[Iterable[Any]]) -> Corners:
    """The box around some (x, y) points, in any order."""
    pairs = [(number(x), number(y)) for x, y in points]
    if not pairs:
        raise ValueError("a shape has no points")
    xs, ys = zip(*pairs, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def from_xywh(values: Any) -> Corners:
    if not isinstance(values, list) or len(values) != 4:
        raise ValueError("bbox must be 4 numbers: x, y, width and height")
    x, y, width, height = map(number, values)
    return x, y, x + width, y + height


def rotated_ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float) -> Corners:
    """The box around an ellipse that is turned about its centre."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return x - across, y - down, x + across, y + down


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Tools write nothing, or zeros, for a size that they do not know."""
    size = number(width or 0), number(height or 0)
    return size if min(size) > 0 else None


@contextmanager
def blame(file: Path, line: int | None = None, item: str = "") -> Iterator[None]:
    """Turn a missing field or a bad value into an error at that place."""
    try:
        yield
    except (KeyError, ValueError, TypeError, AttributeError, IndexError, ZeroDivisionError) as error:
        if isinstance(error, KeyError):
            reason = f"the field {error} is missing"
        else:
            reason = (
                str(error) if isinstance(error, ValueError) else f"the structure is not as the format has it ({error})"
            )
        raise FileError(file, f"{item}: {reason}" if item else reason, line) from error
