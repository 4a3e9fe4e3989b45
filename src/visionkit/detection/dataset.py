"""A folder of images and labels, in any of the formats, as one validated index."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from visionkit.data.index import Index, Sample, label_files
from visionkit.data.lists import LIST_NAMES, apply_found_lists
from visionkit.data.matching import Matcher, without_companions
from visionkit.data.names import SPLITS, fold, parts, place, role_of, roles_of
from visionkit.data.problems import Problems
from visionkit.data.splits import settle_given
from visionkit.detection.formats import yolo
from visionkit.detection.formats.find import read_formats
from visionkit.detection.formats.labels import Box, ImageLabels, Labels
from visionkit.detection.formats.masks import read_masks
from visionkit.detection.validate import clean_boxes
from visionkit.errors import FileError, VisionkitError
from visionkit.media.files import IMAGE_SUFFIXES, PICTURE_SUFFIXES, existing, named_files

Matched = dict[str, list[ImageLabels]]  # by image name


@dataclass
class DetectionSample(Sample):
    """`objects` lie in the upright image's pixels. `id` is the image's id in a COCO file."""

    objects: list[Box] = field(default_factory=list)
    id: int | str | None = None

    @property
    def boxes(self) -> np.ndarray:
        """(N, 4) float32."""
        return np.array([box.corners for box in self.objects], np.float32).reshape(-1, 4)

    @property
    def crowds(self) -> np.ndarray:
        return np.array([box.crowd for box in self.objects], bool)

    def labels(self, names: list[str]) -> np.ndarray:
        """Each box's position in `names`."""
        return np.array([names.index(box.name) for box in self.objects], np.int64)


@dataclass
class DetectionIndex(Index[DetectionSample]):
    """`classes` gives each class name its id in the label files, in the model's order."""

    classes: dict[str, int] = field(default_factory=dict)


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
    matcher = Matcher(images)
    formats = read_formats(sources, nearby, description, images, matcher, index.problems)
    if not formats:
        roles = roles_of(pictures)
        images = {name: file for name, file in pictures.items() if roles[name] in ("image", None)} or images
        masks = {name: file for name, file in sources.items() if parts(name)[2] in PICTURE_SUFFIXES}
        masks = {
            name: file
            for name, file in masks.items()
            if labels is not None or roles.get(name, role_of(name)) == "label"
        }
        images = {name: file for name, file in images.items() if name not in masks} or images
        matcher = Matcher(images, loose=True)
        formats = {"masks": read_masks(masks, matcher.folder_names, index.problems)}
    matched = {kind: _match(found, matcher, kind == "masks", index.problems) for kind, found in formats.items()}
    matched = {kind: entries for kind, entries in matched.items() if entries}

    index.samples = [DetectionSample(file, name, place(parts(name)[0]).split) for name, file in images.items()]
    # A data.yaml above the root, which is then one of its splits, gives only the names.
    if (
        description
        and (given.is_file() or description[0] in files.values())
        and LIST_NAMES.keys() & description[1].keys()
    ):
        yolo.apply_description(index, *description)
    else:
        apply_found_lists(index, files)
    index.scan()
    if matched:
        _attach(index, formats, matched)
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


def _match(labels: Labels, matcher: Matcher, several: bool, problems: Problems) -> Matched:
    """Each image's entries. Only masks may come `several` to an image."""
    matched: Matched = {}
    guessed = []
    for entry in labels.entries:
        with problems.collect():
            if not (image := matcher.find(entry.images[0], entry.file)):
                guessed.append(entry)
            elif image in matched and not several:
                raise FileError(entry.file, f"labels {image}, which {matched[image][0].file} labels too. Keep one")
            else:
                matched.setdefault(image, []).append(entry)
    for entry in guessed:
        with problems.collect():
            if (image := matcher.find(entry.images[-1], entry.file)) and image not in matched:
                matched[image] = [entry]
            else:
                problems.warn(
                    entry.file, f"labels '{''.join(parts(entry.images[-1])[1:])}', but no such image was found"
                )
    return matched


def _attach(index: DetectionIndex, formats: dict[str, Labels], matched: dict[str, Matched]) -> None:
    """Give the samples their boxes, from the format that labels the most images. Any other must agree with it."""
    kind, *others = sorted(matched, key=lambda kind: (-len(matched[kind]), not formats[kind].classes))
    index.notes.append(f"The labels are {kind}" + (f"; {', '.join(others)} must agree." if others else "."))
    labelled = set()
    for sample in index.samples:
        own, *copies = (matched[each].get(sample.name) for each in (kind, *others))
        versions = [entries for entries in (own, *copies) if entries]
        if not versions:
            continue
        labelled.add(sample.name)
        first = versions[0][0]
        sample.split, sample.id = first.split or sample.split, first.id
        with index.problems.collect():
            sample.objects = clean_boxes(versions[0], sample.header, index.problems)
            for entries in versions[1:]:
                if not _agree(sample.objects, clean_boxes(entries, sample.header, Problems())):
                    reason = f"and {first.file} label {sample.name} differently. Choose one with dataset.labels=PATH"
                    raise FileError(entries[0].file, reason)
    _drop_unlabelled(index, labelled, formats[kind].complete)

    declared = formats[kind].classes
    extra = sorted({box.name for sample in index.samples for box in sample.objects} - declared.keys())
    index.classes = declared | {name: id_ for id_, name in enumerate(extra, max(declared.values(), default=-1) + 1)}
    if len(set(index.classes.values())) < len(index.classes):  # COCO files that number their classes differently
        index.classes = {name: id_ for id_, name in enumerate(index.classes)}
    spellings: dict[str, str] = {}
    for name in index.classes:
        if (first_spelling := spellings.setdefault(fold(name), name)) != name:
            index.problems.warn(index.root, f"'{first_spelling}' and '{name}' differ only in case, but are two classes")


def _agree(ours: list[Box], theirs: list[Box]) -> bool:
    def near(a: Box, b: Box) -> bool:
        return a.name == b.name and all(abs(p - q) <= 2 for p, q in zip(a.corners, b.corners, strict=True))

    return len(ours) == len(theirs) and all(any(near(a, b) for b in theirs) for a in ours)


def _drop_unlabelled(index: DetectionIndex, labelled: set[str], complete: bool) -> None:
    """An image with no label file is background, unless nobody can have looked at it."""
    with_labels = {sample.split for sample in index.samples if sample.name in labelled}
    for split in SPLITS:
        if split not in with_labels and (images := index.split(split)):
            index.problems.warn(images[0].path.parent, f"none of the {len(images)} {split} images has labels; left out")
    index.samples = [sample for sample in index.samples if sample.split in with_labels or sample.split is None]
    _drop_strays(index, labelled)
    unlabelled = [sample for sample in index.samples if sample.name not in labelled]
    if complete:
        for sample in unlabelled:
            index.problems.warn(sample.path, "is not listed in the label file, so it is left out")
        index.samples = [sample for sample in index.samples if sample.name in labelled]
    elif unlabelled:
        index.notes.append(f"{len(unlabelled)} images have no label file, such as {unlabelled[0].name}: background.")


def _drop_strays(index: DetectionIndex, labelled: set[str]) -> None:
    """Plots and logos are no backgrounds: what lies in runs/, or outside the `images` folders that hold the rest."""
    in_image_folders = all(place(parts(name)[0]).role == "image" for name in labelled)
    kept = []
    for sample in index.samples:
        folder = parts(sample.name)[0]
        outside = (in_image_folders and place(folder).role != "image") or sample.name.startswith("runs/")
        if outside and sample.name not in labelled:
            index.problems.warn(
                sample.path.parent, "holds unlabelled pictures apart from the images; they are left out"
            )
        else:
            kept.append(sample)
    index.samples = kept
