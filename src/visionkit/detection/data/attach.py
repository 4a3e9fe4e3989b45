"""Giving each image its labels, and deciding about the images that have none."""

import unicodedata

from visionkit.data.matching import Matcher
from visionkit.data.names import SPLITS, parts, place
from visionkit.data.problems import Problems
from visionkit.detection.data.formats.labels import Box, ImageLabels, Labels
from visionkit.detection.data.samples import DetectionIndex
from visionkit.detection.data.validate import clean_boxes, settle_rotation
from visionkit.errors import FileError
from visionkit.media.files import canonical

Matched = dict[str, list[ImageLabels]]  # by image name


def match(labels: Labels, matcher: Matcher, several: bool, problems: Problems) -> Matched:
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


def attach(index: DetectionIndex, formats: dict[str, Labels], matched: dict[str, Matched]) -> None:
    """Give the samples their boxes, from the format that labels the most images. Any other must agree with it."""
    kind, *others = sorted(matched, key=lambda kind: (-len(matched[kind]), not formats[kind].classes))
    index.notes.append(f"The labels are {kind}" + (f"; {', '.join(others)} must agree." if others else "."))
    for own_format in matched.values():
        pairs = [(entry, sample.header) for sample in index.samples for entry in own_format.get(sample.name, ())]
        settle_rotation(pairs, index.problems)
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
        plain = canonical(unicodedata.normalize("NFKC", name)).rstrip(".")
        if (first_spelling := spellings.setdefault(plain, name)) != name:
            reason = "differ only in case, width or a full stop, but are two classes"
            index.problems.warn(index.root, f"'{first_spelling}' and '{name}' {reason}")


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
