"""A folder of images and labels, in any of the formats, as one validated index."""

import os
from pathlib import Path

from visionkit.data.index import label_files
from visionkit.data.lists import apply_found_lists
from visionkit.data.matching import Matcher, without_companions
from visionkit.data.names import parts, place, roles_of
from visionkit.data.splits import settle_given
from visionkit.detection.data.attach import attach, match
from visionkit.detection.data.formats.description import (
    Description,
    apply_splits,
    described_files,
    find_description,
    locate_splits,
)
from visionkit.detection.data.formats.find import read_formats
from visionkit.detection.data.formats.masks import mask_kind, read_masks
from visionkit.detection.data.predictions import without_predictions
from visionkit.detection.data.samples import DetectionIndex, DetectionSample
from visionkit.errors import VisionkitError
from visionkit.media.files import IMAGE_SUFFIXES, PICTURE_SUFFIXES, existing, named_files

Files = dict[str, Path]  # by relative path


def read_dataset(root: str | Path, labels: str | Path | None = None) -> DetectionIndex:
    """Read the images under `root`, a folder or a data.yaml, with the labels found there or under `labels`."""
    given = existing(root)
    if given.is_file() and given.suffix.lower() not in (".yaml", ".yml"):
        raise VisionkitError(f"dataset.root must be the folder of images. Give {given.name} as dataset.labels=FILE.")
    index = DetectionIndex(given.parent if given.is_file() else given)
    files, description, splits = _list_files(index, given)
    sources = label_files(index.root, files, labels)
    pictures = {name: file for name, file in files.items() if parts(name)[2] in IMAGE_SUFFIXES}
    if not pictures:
        causes = "".join(f"\n  {problem}" for problem in index.problems)
        raise VisionkitError(f"No images (such as .png, .jpg, .bmp or .tif) were found under {index.root}.{causes}")
    index.warn_of_unread(files)

    nearby = [*files.values(), *_beside(index.root, labels), *(sources.values() if labels is not None else ())]
    if not description:  # one that lies above the root, which is then one of its splits, gives only the names
        with index.problems.collect():
            description = find_description(nearby)
    images = without_companions(pictures)
    index.refuse_too_many(len(images))
    matcher = Matcher(images)
    formats = read_formats(sources, nearby, description, images, matcher, index.problems)
    if not any(entry.boxes for found in formats.values() for entry in found.entries):
        unmasked, masks = _images_and_masks(pictures, sources, chosen=labels is not None)
        if masks or not formats:  # beside masks, CVAT writes VOC files that hold no object
            images, matcher = unmasked, Matcher(unmasked, loose=True)
            with index.problems.collect():
                formats = {"masks": read_masks(masks, nearby, matcher, index.problems)}
    matched = {kind: match(found, matcher, kind == "masks", index.problems) for kind, found in formats.items()}
    matched = {kind: entries for kind, entries in matched.items() if entries}

    index.samples = [DetectionSample(file, name, place(parts(name)[0]).split) for name, file in images.items()]
    if description and splits:
        apply_splits(index, description, splits)
    else:
        apply_found_lists(index, files)
    index.scan()
    if matched:
        attach(index, formats, matched)
    elif not index.problems.errors:
        index.problems.error(
            Path(labels or index.root),
            "no label was found for any image. Labels may be YOLO, COCO, Pascal VOC, LabelMe, CVAT or Label Studio "
            "files, or masks, named like their images. If they lie elsewhere, pass dataset.labels=PATH",
        )
    settle_given(index)
    return index


def _list_files(index: DetectionIndex, given: Path) -> tuple[Files, Description | None, dict[Path, str]]:
    """The dataset's files, its data.yaml and the splits that it names. If it points elsewhere, so does `index.root`."""
    files = {} if given.is_file() else named_files(given)
    description, splits = None, {}
    with index.problems.collect():
        if description := find_description([given] if given.is_file() else files.values()):
            splits = locate_splits(description, None if given.is_file() else given, index.problems)
    inside = [path.is_relative_to(os.path.abspath(given)) for path in splits]  # noqa: PTH100
    if description and splits and not any(inside) and _holds_data(files):
        index.problems.warn(description.file, "describes data in another folder, so its splits are not used")
        return files, description, {}
    if description and (given.is_file() or not all(inside)):
        index.root, files = described_files(description, splits)
    elif given.is_file():
        files = named_files(index.root)
    return without_predictions(index.root, files, index.problems), description, splits


def _holds_data(files: Files) -> bool:
    """Whether there are images, and not only a stray picture beside a data.yaml."""
    pictures = [parts(name) for name in files if parts(name)[2] in IMAGE_SUFFIXES]
    labelled = {parts(name)[1] for name in files if parts(name)[2] not in IMAGE_SUFFIXES}
    return any(stem in labelled or place(folder).role == "image" for folder, stem, _ in pictures)


def _beside(root: Path, labels: str | Path | None) -> list[Path]:
    """The files next to the labels, and next to a root that is one split: class names may lie there."""
    folders = [root.absolute().parent] if place(root.absolute().name).split else []
    folders += [existing(labels).absolute().parent] if labels is not None else []
    return [file for folder in folders for file in sorted(folder.iterdir()) if file.is_file()]


def _images_and_masks(pictures: Files, sources: Files, chosen: bool) -> tuple[Files, Files]:
    """If the user has `chosen` the `sources`, all pictures there are masks. Otherwise their names must say so."""
    roles = roles_of(name for name in pictures | sources if parts(name)[2] in PICTURE_SUFFIXES)
    if {"image", None} & {role for name, role in roles.items() if not mask_kind(name)}:
        roles |= {name: "label" for name, role in roles.items() if role is None and mask_kind(name)}
    masks = {name: file for name, file in sources.items() if name in roles and (chosen or roles[name] == "label")}
    images = {name: file for name, file in pictures.items() if roles[name] in ("image", None) and name not in masks}
    return images or pictures, {name: file for name, file in masks.items() if mask_kind(name) != "drawing"}
