"""Boxes as a label file gives them → boxes that lie in the upright image."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from visionkit.data.names import parts
from visionkit.data.problems import Problems
from visionkit.detection.data.formats.labels import Box, ImageLabels, scaled
from visionkit.detection.geometry import exif_matrix, transform
from visionkit.errors import FileError
from visionkit.media.images import Header

MAX_BOXES = 1000


def settle_rotation(labelled: Sequence[tuple[ImageLabels, Header]], problems: Problems) -> None:
    """Where labels state a photograph's size before its EXIF rotation, find out which way their boxes were drawn.

    Some tools state that size but draw on the upright image. A box that fits only one of the two settles it: for its
    image, and else for the rest of its file, and else for the rest of the format.
    """
    doubtful = [
        (entry, _fits_only(entry))
        for entry, image in labelled
        if entry.boxes and entry.size_wh and _is_unrotated(entry.size_wh, image)
    ]
    by_file: dict[Path, set[str]] = defaultdict(set)
    for entry, ways in doubtful:
        by_file[entry.file] |= ways
    overall = set().union(*by_file.values())
    for entry, ways in doubtful:
        ways = ways or by_file[entry.file] or overall or {"upright" if entry.upright else "stored"}
        if len(ways) > 1:
            reason = "some boxes fit the photographs only after their EXIF rotation and some only before it"
            problems.error(entry.file, f"{reason}, so those of {parts(entry.images[0])[1]} are in doubt")
        elif ways == {"upright"} and entry.size_wh:
            entry.size_wh = entry.size_wh[::-1]


def _fits_only(entry: ImageLabels) -> set[str]:
    """The ways, "stored" and "upright", that alone have room for one of the boxes."""
    size = 1.02 * np.array(entry.size_wh)
    far_corners = np.array([box.corners[2:] for box in entry.boxes])
    stored, upright = (far_corners <= size).all(1), (far_corners <= size[::-1]).all(1)
    return {way for way, only in (("stored", stored & ~upright), ("upright", upright & ~stored)) if only.any()}


def _is_unrotated(stated: tuple[float, float], image: Header) -> bool:
    return stated != (1, 1) and not _same_shape(stated, image.size_wh) and _same_shape(stated, image.stored_wh)


def clean_boxes(entries: list[ImageLabels], image: Header, problems: Problems) -> list[Box]:
    """Scale, turn and clip one image's boxes. Empty boxes and exact repeats are dropped. Each change is listed."""
    width, height = image.size_wh
    kept: dict[tuple[object, ...], Box] = {}
    for entry in entries:
        if len(entry.boxes) + len(kept) > MAX_BOXES:
            raise FileError(entry.file, f"has {len(entry.boxes):,} boxes for one image. The limit is {MAX_BOXES:,}")
        for box in _to_image(entry, image, problems):
            x1, y1, x2, y2 = box.corners
            if 0 <= x1 < x2 <= width and 0 <= y1 < y2 <= height and (box.name, box.corners) not in kept:
                kept[box.name, box.corners] = box
                continue
            inside = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
            if x2 <= x1 or y2 <= y1:
                fault = "has no area, and is dropped"
            elif inside[2] <= inside[0] or inside[3] <= inside[1]:
                fault = "lies outside the image, and is dropped"
            elif (box.name, inside) in kept:
                fault = "is an exact repeat, and is dropped"
            else:
                kept[box.name, inside] = Box(box.name, inside, box.line, box.crowd)
                fault = "reaches past the edge, and is clipped" if math.dist(inside, box.corners) > 1 else ""
            if fault:
                problems.warn(
                    entry.file, f"the {box.name} box ({x1:.0f}, {y1:.0f}, {x2:.0f}, {y2:.0f}) {fault}", box.line
                )
    return list(kept.values())


def _to_image(entry: ImageLabels, image: Header, problems: Problems) -> list[Box]:
    stated = entry.size_wh or image.size_wh
    if stated == image.size_wh or not entry.boxes:
        return entry.boxes
    target, unrotated = image.size_wh, False
    if stated != (1, 1):
        unrotated = _is_unrotated(stated, image)
        target = image.stored_wh if unrotated else image.size_wh
        sizes = f"is for a {stated[0]:g}×{stated[1]:g} image, but the image is {target[0]}×{target[1]}"
        if not _same_shape(stated, target):
            raise FileError(entry.file, f"{sizes}. It was cropped, stretched or turned after labelling")
        if stated != target:
            problems.warn(entry.file, f"{sizes}, so its boxes are scaled")
    boxes = [scaled(box, target[0] / stated[0], target[1] / stated[1]) for box in entry.boxes]
    if not unrotated:
        return boxes
    turned = transform(np.array([box.corners for box in boxes]), exif_matrix(image.orientation, target))
    return [box._replace(corners=tuple(own)) for box, own in zip(boxes, turned.tolist(), strict=True)]


def _same_shape(a: tuple[float, float], b: tuple[float, float]) -> bool:
    return math.isclose(a[0] * b[1], a[1] * b[0], rel_tol=0.02)
