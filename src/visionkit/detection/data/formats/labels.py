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
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ufeff]")


class Box(NamedTuple):
    """A labelled object: its class name, its x1, y1, x2, y2, and its line if the format has lines."""

    name: str
    corners: Corners
    line: int | None = None
    crowd: bool = False


@dataclass
class ImageLabels:
    """What `file` says of one image.

    `images` are relative paths that may mean the image, best first. `size_wh` is the size that the boxes refer to,
    where the file states one; (1, 1) stands for shares of the upright image.
    """

    file: Path
    images: list[str]
    boxes: list[Box] = field(default_factory=list)
    size_wh: tuple[float, float] | None = None
    split: str | None = None
    id: int | str | None = None


@dataclass
class Labels:
    """All that one format holds. `classes` gives the ids of the names that it declares, in their order.

    A `complete` format lists its background images too, so an image that it leaves out is unlabelled.
    """

    entries: list[ImageLabels] = field(default_factory=list)
    classes: dict[str, int] = field(default_factory=dict)
    complete: bool = False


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


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Tools write nothing, or zeros, for a size that they do not know."""
    size = number(width or 0), number(height or 0)
    return size if min(size) > 0 else None


@contextmanager
def blame(file: Path, line: int | None = None, item: str = "") -> Iterator[None]:
    """Turn a missing field or a bad value into an error at that place."""
    try:
        yield
    except (KeyError, ValueError, TypeError, AttributeError, IndexError) as error:
        if isinstance(error, KeyError):
            reason = f"the field {error} is missing"
        else:
            reason = (
                str(error) if isinstance(error, ValueError) else f"the structure is not as the format has it ({error})"
            )
        raise FileError(file, f"{item}: {reason}" if item else reason, line) from error
