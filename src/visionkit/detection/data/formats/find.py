"""Which label formats some files hold. The contents decide, so there is no format flag."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from visionkit.data.lists import find_lists
from visionkit.data.matching import Matcher
from visionkit.data.names import parts, place
from visionkit.data.problems import Problems
from visionkit.detection.data.formats import coco, cvat, datumaro, label_studio, labelme, voc, yolo
from visionkit.detection.data.formats.description import Description
from visionkit.detection.data.formats.labels import Labels
from visionkit.errors import FileError
from visionkit.media.files import canonical
from visionkit.media.text import read_json, read_xml

PARSERS = {".json": read_json, ".xml": read_xml}
FORMATS = {
    "COCO": (coco.is_coco, coco.read_coco),
    "LabelMe": (labelme.is_labelme, labelme.read_labelme),
    "Pascal VOC": (voc.is_voc, voc.read_voc),
    "CVAT": (cvat.is_cvat, cvat.read_cvat),
    "Label Studio": (label_studio.is_label_studio, label_studio.read_label_studio),
    "Datumaro": (datumaro.is_datumaro, datumaro.read_datumaro),
}
_PREDICTIONS = "has scores, so it is taken for a detector's output and left out"


def read_formats(
    files: dict[str, Path],
    nearby: Iterable[Path],
    description: Description | None,
    pictures: dict[str, Path],
    images: Matcher,
    problems: Problems,
) -> dict[str, Labels]:
    """The labels in each box format among `files`. YOLO's class names may lie in the files `nearby`."""
    found: dict[str, Labels] = defaultdict(Labels)
    texts, scored, lists = {}, {}, find_lists(files | pictures)
    has_instances = any(parts(name)[1].startswith("instances_") for name in files)
    for name, file in files.items():
        _, stem, suffix = parts(name)
        if suffix == ".txt" and name not in lists and canonical(file.name) not in yolo.NAME_LISTS:
            texts[name] = file
        elif suffix in PARSERS and not (has_instances and stem.startswith(coco.OTHER_TASKS)):
            with problems.collect():
                content = PARSERS[suffix](file)
                if coco.is_scored(content):
                    scored[name] = content
                elif kind := next((kind for kind, (fits, _) in FORMATS.items() if fits(content)), None):
                    FORMATS[kind][1](name, file, content, found[kind], problems)
                elif images.find(name, file):
                    problems.error(file, f"is named like an image, but is none of {', '.join(FORMATS)}")
                elif file.name != "notes.json":  # Label Studio's copy of the class names
                    problems.warn(file, f"is none of {', '.join(FORMATS)}, so it is not read")
    with problems.collect():
        if texts := _beside_labels(texts, images, problems):
            names = yolo.read_names(nearby, description)
            if not names and not any(error.file.lower().endswith((".yaml", ".yml")) for error in problems.errors):
                reason = "is a YOLO label file, but its classes have no names. List them, one a line, in a classes.txt"
                raise FileError(next(iter(texts.values())), reason, 1)
            if names:
                found["YOLO"] = yolo.read_yolo(
                    texts, names, bool(description and "kpt_shape" in description.content), problems
                )
    for name, content in scored.items():
        with problems.collect():
            own = Labels()
            if coco.is_coco(content):
                coco.read_coco(name, files[name], content, own, Problems())
            # Some labelling tools keep the scores of the boxes that they suggested. Those files have no rival.
            if own.entries and _images_of([own], images).isdisjoint(_images_of(found.values(), images)):
                coco.read_coco(name, files[name], content, found["COCO"], problems)
            else:
                problems.warn(files[name], _PREDICTIONS)
    return dict(found)


def _images_of(formats: Iterable[Labels], images: Matcher) -> set[str]:
    return {image for labels in formats for entry in labels.entries for image in images.candidates(entry.images[0])}


def _beside_labels(texts: dict[str, Path], images: Matcher, problems: Problems) -> dict[str, Path]:
    """The text files that are named like an image. Others among the labels have probably lost theirs."""
    matched, by_image = {}, defaultdict(list)
    for name, file in texts.items():
        with problems.collect():
            if image := images.find(name, file):
                matched[name] = file
                by_image[image].append(name)
    folders = {parts(name)[0] for name in matched}
    for name in sorted(texts.keys() - matched.keys()) if matched else ():
        folder, stem, _ = parts(name)
        if (folder in folders or place(folder).role == "label") and not canonical(stem).startswith(("readme", "licen")):
            problems.warn(texts[name], "has no image of the same name")
    rivals = {parts(name)[0] for names in by_image.values() if len(names) > 1 for name in names}
    scored = {parts(name)[0] for name, file in matched.items() if parts(name)[0] in rivals and yolo.is_scored(file)}
    for name in [name for name in matched if parts(name)[0] in scored and scored != rivals]:
        problems.warn(matched.pop(name).parent, _PREDICTIONS)
    return matched
