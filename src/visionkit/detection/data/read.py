"""A folder of images and labels, in any of the formats, as one validated index."""

from pathlib import Path

from visionkit.data.index import label_files
from visionkit.data.lists import LIST_NAMES, apply_found_lists
from visionkit.data.matching import Matcher, without_companions
from visionkit.data.names import parts, place, roles_of
from visionkit.data.splits import settle_given
from visionkit.detection.data.attach import attach, match
from visionkit.detection.data.formats import yolo
from visionkit.detection.data.formats.find import read_formats
from visionkit.detection.data.formats.masks import read_masks
from visionkit.detection.data.samples import DetectionIndex, DetectionSample
from visionkit.errors import VisionkitError
from visionkit.media.files import IMAGE_SUFFIXES, PICTURE_SUFFIXES, existing, named_files

Files = dict[str, Path]  # by relative path


def read_dataset(root: str | Path, labels: str | Path | None = None) -> DetectionIndex:
    """Read the images under `root`, a folder or a data.yaml, with the labels found there or under `labels`."""
    given = existing(root)
    if given.is_file() and given.suffix.lower() not in (".yaml", ".yml"):
        raise VisionkitError(f"dataset.root must be the folder of images. Give {given.name} as dataset.labels=FILE.")
    index = DetectionIndex(yolo.find_root(given) if given.is_file() else given)
    files = named_files(index.root)
    sources = label_files(index.root, files, labels)
    pictures = {name: file for name, file in files.items() if parts(name)[2] in IMAGE_SUFFIXES}
    if not pictures:
        raise VisionkitError(f"No images ({', '.join(sorted(IMAGE_SUFFIXES))}) were found under {index.root}.")
    index.warn_of_unread(files)

    nearby, description = [*files.values(), *_beside(index.root, labels)], None
    if labels is not None:
        nearby += sources.values()
    with index.problems.collect():
        description = yolo.find_description([given] if given.is_file() else nearby)
    images = without_companions(pictures)
    index.refuse_too_many(len(images))
    matcher = Matcher(images)
    formats = read_formats(sources, nearby, description, images, matcher, index.problems)
    if not formats:
        images, masks = _images_and_masks(pictures, sources, chosen=labels is not None)
        matcher = Matcher(images, loose=True)
        formats = {"masks": read_masks(masks, matcher.folder_names, index.problems)}
    matched = {kind: match(found, matcher, kind == "masks", index.problems) for kind, found in formats.items()}
    matched = {kind: entries for kind, entries in matched.items() if entries}

    index.samples = [DetectionSample(file, name, place(parts(name)[0]).split) for name, file in images.items()]
    # A data.yaml above the root, which is then one of its splits, gives only the names.
    inside = description and (given.is_file() or description[0] in files.values())
    if description and inside and LIST_NAMES.keys() & description[1].keys():
        yolo.apply_description(index, *description)
    else:
        apply_found_lists(index, files)
    index.scan()
    if matched:
        attach(index, formats, matched)
    elif not index.problems.errors:
        index.problems.error(
            Path(labels or index.root),
            "no label was found for any image. Labels may be YOLO, COCO, Pascal VOC, LabelMe or CVAT files, or masks, "
            "named like their images. If they lie elsewhere, pass dataset.labels=PATH",
        )
    settle_given(index)
    return index


def _beside(root: Path, labels: str | Path | None) -> list[Path]:
    """The files next to the labels, and next to a root that is one split: class names may lie there."""
    folders = [root.absolute().parent] if place(root.absolute().name).split else []
    folders += [existing(labels).absolute().parent] if labels is not None else []
    return [file for folder in folders for file in sorted(folder.iterdir()) if file.is_file()]


def _images_and_masks(pictures: Files, sources: Files, chosen: bool) -> tuple[Files, Files]:
    """If the user has `chosen` the `sources`, all pictures there are masks. Otherwise their names must say so."""
    roles = roles_of(name for name in pictures | sources if parts(name)[2] in PICTURE_SUFFIXES)
    masks = {name: file for name, file in sources.items() if name in roles and (chosen or roles[name] == "label")}
    images = {name: file for name, file in pictures.items() if roles[name] in ("image", None) and name not in masks}
    return images or pictures, masks
