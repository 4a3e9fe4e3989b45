"""Which label formats some files hold. The contents decide, so there is no format flag."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from visionkit.data.lists import find_lists
from visionkit.data.matching import Matcher
from visionkit.data.names import parts, place
from visionkit.data.problems import Problems
from visionkit.detection.data.formats import coco, cvat, labelme, voc, yolo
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
}


def read_formats(
    files: dict[str, Path],
    nearby: Iterable[Path],
    description: tuple[Path, dict[str, Any]] | None,
    pictures: dict[str, Path],
    images: Matcher,
    problems: Problems,
) -> dict[str, Labels]:
    """The labels in each box format among `files`. YOLO's class names may lie in the files `nearby`."""
    found: dict[str, Labels] = defaultdict(Labels)
    texts, lists = {}, find_lists(files | pictures)
    has_instances = any(parts(name)[1].startswith("instances_") for name in files)
    for name, file in files.items():
        _, stem, suffix = parts(name)
        if suffix == ".txt" and name not in lists and canonical(file.name) not in yolo.NAME_LISTS:
            texts[name] = file
        elif suffix in PARSERS and not (has_instances and stem.startswith(coco.OTHER_TASKS)):
            with problems.collect():
                content = PARSERS[suffix](file)
                if kind := next((kind for kind, (fits, _) in FORMATS.items() if fits(content)), None):
                    FORMATS[kind][1](name, file, content, found[kind], problems)
                elif images.find(name, file):
                    problems.error(file, f"is named like an image, but is none of {', '.join(FORMATS)}")
                else:
                    problems.warn(file, f"is none of {', '.join(FORMATS)}, so it is not read")
    with problems.collect():
        if texts := _beside_labels(texts, images, problems):
            names = yolo.read_names(nearby, description)
            if not names:
                reason = "is a YOLO label file, but its classes have no names. List them, one a line, in a classes.txt"
                raise FileError(next(iter(texts.values())), reason, 1)
            found["YOLO"] = yolo.read_yolo(texts, names, bool(description and "kpt_shape" in description[1]), problems)
    return dict(found)


def _beside_labels(texts: dict[str, Path], images: Matcher, problems: Problems) -> dict[str, Path]:
    """The text files that are named like an image. Others among the labels have probably lost theirs."""
    matched = {}
    for name, file in texts.items():
        with problems.collect():
            if images.find(name, file):
                matched[name] = file
    folders = {parts(name)[0] for name in matched}
    for name in sorted(texts.keys() - matched.keys()) if matched else ():
        folder, stem, _ = parts(name)
        if (folder in folders or place(folder).role == "label") and not canonical(stem).startswith(("readme", "licen")):
            problems.warn(texts[name], "has no image of the same name")
    return matched
